BEGIN TRANSACTION;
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
CREATE INDEX passages_by_change ON passages (scope, changed);
CREATE INDEX passage_vectors_by_change ON passage_vectors (scope, model, changed);
CREATE UNIQUE INDEX passage_vectors_by_id ON passage_vectors (id, model);
CREATE INDEX ix_episodes_passage ON episodes (passage);
CREATE INDEX episodes_in_order ON episodes (scope, number, priority);
COMMIT;
