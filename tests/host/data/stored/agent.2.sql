BEGIN TRANSACTION;
CREATE TABLE runs (
	id TEXT NOT NULL, 
	repository TEXT NOT NULL, 
	folder_uri TEXT NOT NULL, 
	principal TEXT NOT NULL, 
	started_at_us BIGINT NOT NULL, 
	model TEXT NOT NULL, 
	status TEXT NOT NULL, 
	notes JSON NOT NULL, 
	error TEXT NOT NULL, 
	plan_id TEXT NOT NULL, 
	base_commit TEXT NOT NULL, 
	records TEXT NOT NULL, 
	executor JSON NOT NULL, 
	request BLOB NOT NULL, 
	deadline DOUBLE, 
	daemon TEXT NOT NULL, 
	plan_secret TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "runs" VALUES('run-1','r','file:///tmp/ferrum-example','local',0,'','finished','[]','','','','','{"name": "", "program": "", "model": "", "login": "", "download_bytes": 0, "enforcement": "unspecified"}',X'',NULL,'','');
CREATE TABLE schema_versions (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "schema_versions" VALUES(1);
INSERT INTO "schema_versions" VALUES(2);
CREATE TABLE tasks (
	run_id TEXT NOT NULL, 
	id TEXT NOT NULL, 
	position INTEGER NOT NULL, 
	fingerprint TEXT NOT NULL, 
	title TEXT NOT NULL, 
	status TEXT NOT NULL, 
	branch TEXT NOT NULL, 
	"commit" TEXT NOT NULL, 
	attempts INTEGER NOT NULL, 
	reason TEXT NOT NULL, 
	seconds DOUBLE NOT NULL, 
	tests JSON NOT NULL, 
	job_ids JSON NOT NULL, 
	episode_id TEXT NOT NULL, 
	findings JSON NOT NULL, 
	patch BLOB, 
	start TEXT DEFAULT '' NOT NULL, 
	own_tests JSON DEFAULT '[]' NOT NULL, 
	effort TEXT DEFAULT '' NOT NULL, lessons JSON NOT NULL DEFAULT '[]', 
	PRIMARY KEY (run_id, id), 
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "tasks" VALUES('run-1','t',0,'f','A task','verified','','',0,'',0.0,'[]','[]','','[]',NULL,'','[]','','[]');
CREATE INDEX ix_tasks_fingerprint ON tasks (fingerprint);
COMMIT;
