BEGIN TRANSACTION;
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
CREATE INDEX passages_by_change ON passages (scope, changed);
CREATE UNIQUE INDEX passage_vectors_by_id ON passage_vectors (id, model);
CREATE INDEX passage_vectors_by_change ON passage_vectors (scope, model, changed);
COMMIT;
