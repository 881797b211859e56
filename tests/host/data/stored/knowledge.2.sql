BEGIN TRANSACTION;
CREATE TABLE chunks (
	passage_id BIGINT NOT NULL, 
	document_id INTEGER NOT NULL, 
	heading TEXT NOT NULL, 
	part TEXT NOT NULL, 
	page INTEGER, 
	first_line INTEGER, 
	last_line INTEGER, 
	PRIMARY KEY (passage_id), 
	FOREIGN KEY(document_id) REFERENCES documents (id)
);
INSERT INTO "chunks" VALUES(1,1,'','',NULL,1,1);
CREATE TABLE documents (
	id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	library TEXT NOT NULL, 
	path TEXT NOT NULL, 
	stamp TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	problem TEXT NOT NULL, 
	passages INTEGER NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE ("key")
);
INSERT INTO "documents" VALUES(1,'70bc3ef30ee658e3228304277c2d17a67e7aec45710327fc6213f6d1b81592ec','default','/tmp/ferrum-example/project/invoices.txt','','975fe85076d7d4e8f045c329899444c3a3b32cb00fd2c4b9a054af2242d5b386','',1);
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
INSERT INTO "passages" VALUES(1,'default',1,'Invoices go out on Mondays.','invoices.txt','',NULL);
CREATE TABLE schema_versions (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "schema_versions" VALUES(1);
INSERT INTO "schema_versions" VALUES(2);
CREATE TABLE sources (
	"key" TEXT NOT NULL, 
	library TEXT NOT NULL, 
	path TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "sources" VALUES('70bc3ef30ee658e3228304277c2d17a67e7aec45710327fc6213f6d1b81592ec','default','/tmp/ferrum-example/project/invoices.txt','file');
CREATE INDEX passages_by_change ON passages (scope, changed);
CREATE UNIQUE INDEX passage_vectors_by_id ON passage_vectors (id, model);
CREATE INDEX passage_vectors_by_change ON passage_vectors (scope, model, changed);
CREATE INDEX ix_documents_library ON documents (library);
CREATE INDEX ix_chunks_document_id ON chunks (document_id);
COMMIT;
