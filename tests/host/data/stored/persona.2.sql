BEGIN TRANSACTION;
CREATE TABLE approvals (
	id INTEGER NOT NULL, 
	kind TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	approved BOOLEAN NOT NULL, 
	decided_by TEXT NOT NULL, 
	decided_at_us BIGINT NOT NULL, 
	reason TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "approvals" VALUES(1,'skill','2ddb1032659269cc93fab371f4fd551a09f51212ff0bd3a212bb35c6b1b52c96',1,'local',1798746508466515,'');
CREATE TABLE passage_clock (
	now BIGINT NOT NULL
);
INSERT INTO "passage_clock" VALUES(1);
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
INSERT INTO "passages" VALUES(1,'assets:default',1,'Tag it.','release
Do','',NULL);
CREATE TABLE schema_versions (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "schema_versions" VALUES(1);
INSERT INTO "schema_versions" VALUES(2);
CREATE INDEX passages_by_change ON passages (scope, changed);
CREATE INDEX passage_vectors_by_change ON passage_vectors (scope, model, changed);
CREATE UNIQUE INDEX passage_vectors_by_id ON passage_vectors (id, model);
CREATE INDEX ix_approvals_digest ON approvals (digest);
COMMIT;
