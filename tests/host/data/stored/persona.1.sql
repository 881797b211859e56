BEGIN TRANSACTION;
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
CREATE INDEX passages_by_change ON passages (scope, changed);
CREATE INDEX passage_vectors_by_change ON passage_vectors (scope, model, changed);
CREATE UNIQUE INDEX passage_vectors_by_id ON passage_vectors (id, model);
COMMIT;
