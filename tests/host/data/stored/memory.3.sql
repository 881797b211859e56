BEGIN TRANSACTION;
CREATE TABLE adoptions (
	scope TEXT NOT NULL, 
	folder TEXT NOT NULL, 
	repository TEXT NOT NULL, 
	PRIMARY KEY (scope)
);
CREATE TABLE episodes (
	number INTEGER NOT NULL, 
	scope TEXT NOT NULL, 
	id TEXT NOT NULL, 
	request_id TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	task TEXT NOT NULL, 
	test_result TEXT NOT NULL, 
	model TEXT NOT NULL, 
	passage BIGINT NOT NULL, 
	domain TEXT NOT NULL, 
	answer TEXT NOT NULL, 
	outcome INTEGER NOT NULL, 
	reward DOUBLE, 
	priority DOUBLE NOT NULL, 
	seconds DOUBLE NOT NULL, 
	logged_at_us BIGINT NOT NULL, 
	occurred_at_us BIGINT, 
	revision BIGINT NOT NULL, 
	origin JSON, 
	usage JSON, 
	tool_call_count INTEGER NOT NULL, 
	omitted_calls INTEGER NOT NULL, 
	prompts JSON NOT NULL, 
	tool_calls JSON NOT NULL, 
	PRIMARY KEY (number), 
	UNIQUE (scope, id), 
	UNIQUE (scope, request_id)
);
INSERT INTO "episodes" VALUES(1,'named:example','episode-2f92b2fa8fac04ed','request-0ddb7377fc9c95e3','','Fix the cart','','',2,'','',3,NULL,5.10000000000000036637e-02,0.0,1798746507005386,NULL,0,'null','null',3,0,'[]','[{"name": "Bash", "arguments": {}, "result": "Traceback (most recent call last):\nModuleNotFoundError: No module named ''shop''", "failed": true, "seconds": 0.0, "command": "pytest", "exit_code": 2, "edited": [], "remark": "", "unanswered": false}, {"name": "Bash", "arguments": {}, "result": "", "failed": false, "seconds": 0.0, "command": "ls", "exit_code": 0, "edited": [], "remark": "", "unanswered": false}, {"name": "Bash", "arguments": {}, "result": "3 passed", "failed": false, "seconds": 0.0, "command": "uv run pytest", "exit_code": 0, "edited": [], "remark": "", "unanswered": false}]');
INSERT INTO "episodes" VALUES(2,'named:example','episode-735a7eb6b7bb3edb','request-c2ac1c73430f1371','','Add coupons','','',3,'','',3,NULL,5.10000000000000036637e-02,0.0,1798746507021091,NULL,0,'null','null',3,0,'[]','[{"name": "Bash", "arguments": {}, "result": "Traceback (most recent call last):\nModuleNotFoundError: No module named ''shop''", "failed": true, "seconds": 0.0, "command": "pytest", "exit_code": 2, "edited": [], "remark": "", "unanswered": false}, {"name": "Bash", "arguments": {}, "result": "", "failed": false, "seconds": 0.0, "command": "ls", "exit_code": 0, "edited": [], "remark": "", "unanswered": false}, {"name": "Bash", "arguments": {}, "result": "3 passed", "failed": false, "seconds": 0.0, "command": "uv run pytest", "exit_code": 0, "edited": [], "remark": "", "unanswered": false}]');
CREATE TABLE links (
	number INTEGER NOT NULL, 
	source BIGINT NOT NULL, 
	target BIGINT NOT NULL, 
	relation TEXT NOT NULL, 
	PRIMARY KEY (number), 
	UNIQUE (source, target, relation), 
	FOREIGN KEY(source) REFERENCES memories (number) ON DELETE CASCADE, 
	FOREIGN KEY(target) REFERENCES memories (number) ON DELETE CASCADE
);
CREATE TABLE memories (
	number INTEGER NOT NULL, 
	scope TEXT NOT NULL, 
	id TEXT NOT NULL, 
	request_id TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	session_id TEXT NOT NULL, 
	status TEXT NOT NULL, 
	passage BIGINT, 
	occurred_at_us BIGINT NOT NULL, 
	stored_at_us BIGINT NOT NULL, 
	superseded BOOLEAN NOT NULL, 
	working BOOLEAN NOT NULL, 
	tags JSON NOT NULL, 
	"key" TEXT NOT NULL, 
	key_digest TEXT NOT NULL, 
	text TEXT NOT NULL, 
	PRIMARY KEY (number), 
	UNIQUE (scope, id)
);
INSERT INTO "memories" VALUES(1,'named:example','memory-55cdbda715144454','','0b19ce73e57b223ad4bf866de95d72dc','note','','',1,1798746506851043,1798746506851043,0,0,'[]','','','Invoices are in cents, naïvely.');
INSERT INTO "memories" VALUES(2,'named:example','memory-4dd84cd235a8964a','','37578afb4cabb2e9433bb80e7ef1b014','experience','dream-97aa17ffca57','',4,1798746507333866,1798746507333866,0,0,'[]','','','In episode episode-735a7eb6b7bb3edb, “Add coupons”: `pytest` failed with “ModuleNotFoundError: No module named ''shop''”. It was mended by using `uv run pytest` instead.');
INSERT INTO "memories" VALUES(3,'named:example','memory-4df2331c9db9e946','','5bc5d51d69cb6d147ac31883444825ca','experience','dream-97aa17ffca57','',5,1798746507353433,1798746507353433,0,0,'[]','','','In episode episode-2f92b2fa8fac04ed, “Fix the cart”: `pytest` failed with “ModuleNotFoundError: No module named ''shop''”. It was mended by using `uv run pytest` instead.');
INSERT INTO "memories" VALUES(4,'named:example','memory-510c92ac6fd5b923','','cd2d2fe867b0ccf3fdad59bb5abdf177','lesson','','',6,1798746507484799,1798746507484799,0,0,'[]','lesson/L1','46057ba1cb7f803a37b4da0feaa422b4','Lesson L1, on trial: `pytest` has failed with “ModuleNotFoundError: No module named ''shop''”; using `uv run pytest` instead worked.');
CREATE TABLE passage_clock (
	now BIGINT NOT NULL
);
INSERT INTO "passage_clock" VALUES(6);
CREATE TABLE passage_vectors (
	changed INTEGER NOT NULL, 
	id BIGINT NOT NULL, 
	scope TEXT NOT NULL, 
	model TEXT NOT NULL, 
	vector BLOB NOT NULL, 
	PRIMARY KEY (changed)
);
CREATE TABLE passages (
	id INTEGER NOT NULL, 
	scope TEXT NOT NULL, 
	changed BIGINT NOT NULL, 
	text TEXT, 
	heading TEXT NOT NULL, 
	thread TEXT NOT NULL, 
	day INTEGER, 
	PRIMARY KEY (id)
);
INSERT INTO "passages" VALUES(1,'named:example',1,'Invoices are in cents, naïvely.','','',739981);
INSERT INTO "passages" VALUES(2,'episodes of named:example',2,'Fix the cart','','',739981);
INSERT INTO "passages" VALUES(3,'episodes of named:example',3,'Add coupons','','',739981);
INSERT INTO "passages" VALUES(4,'named:example',4,'In episode episode-735a7eb6b7bb3edb, “Add coupons”: `pytest` failed with “ModuleNotFoundError: No module named ''shop''”. It was mended by using `uv run pytest` instead.','','dream-97aa17ffca57',739981);
INSERT INTO "passages" VALUES(5,'named:example',5,'In episode episode-2f92b2fa8fac04ed, “Fix the cart”: `pytest` failed with “ModuleNotFoundError: No module named ''shop''”. It was mended by using `uv run pytest` instead.','','dream-97aa17ffca57',739981);
INSERT INTO "passages" VALUES(6,'named:example',6,'Lesson L1, on trial: `pytest` has failed with “ModuleNotFoundError: No module named ''shop''”; using `uv run pytest` instead worked.','lesson/L1','',739981);
CREATE TABLE schema_versions (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "schema_versions" VALUES(1);
INSERT INTO "schema_versions" VALUES(2);
INSERT INTO "schema_versions" VALUES(3);
CREATE TABLE sessions (
	number INTEGER NOT NULL, 
	scope TEXT NOT NULL, 
	id TEXT NOT NULL, 
	title TEXT NOT NULL, 
	state INTEGER NOT NULL, 
	ttl_seconds INTEGER NOT NULL, 
	opened_at_us BIGINT NOT NULL, 
	expires_at_us BIGINT, 
	PRIMARY KEY (number), 
	UNIQUE (scope, id)
);
INSERT INTO "sessions" VALUES(1,'named:example','dream-97aa17ffca57','A dream',2,0,1798746507318618,NULL);
CREATE TABLE tags (
	tag TEXT NOT NULL, 
	memory BIGINT NOT NULL, 
	PRIMARY KEY (tag, memory), 
	FOREIGN KEY(memory) REFERENCES memories (number) ON DELETE CASCADE
);
CREATE INDEX passages_by_change ON passages (scope, changed);
CREATE UNIQUE INDEX passage_vectors_by_id ON passage_vectors (id, model);
CREATE INDEX passage_vectors_by_change ON passage_vectors (scope, model, changed);
CREATE INDEX episodes_in_order ON episodes (scope, number, priority);
CREATE INDEX ix_episodes_passage ON episodes (passage);
CREATE INDEX memories_by_session ON memories (scope, session_id, number);
CREATE INDEX memories_by_key ON memories (scope, key_digest, number);
CREATE INDEX memories_by_time ON memories (scope, occurred_at_us);
CREATE INDEX memories_by_request ON memories (scope, request_id);
CREATE INDEX ix_memories_passage ON memories (passage);
CREATE INDEX memories_in_order ON memories (scope, number);
CREATE INDEX memories_by_digest ON memories (scope, digest);
CREATE INDEX memories_by_kind ON memories (scope, kind, number);
CREATE INDEX sessions_by_expiry ON sessions (state, expires_at_us);
CREATE INDEX ix_tags_memory ON tags (memory);
CREATE INDEX ix_links_target ON links (target);
CREATE INDEX ix_links_source ON links (source);
COMMIT;
