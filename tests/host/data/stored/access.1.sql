BEGIN TRANSACTION;
CREATE TABLE schema_versions (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "schema_versions" VALUES(1);
CREATE TABLE tokens (
	name TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	grant JSON NOT NULL, 
	created_at_us BIGINT NOT NULL, 
	expires_at_us BIGINT, 
	PRIMARY KEY (name), 
	UNIQUE (digest)
);
INSERT INTO "tokens" VALUES('example','46f938a9c4c408648d66b71d4505bd214d826825c6608e738940a955730c15ba','{"servers": [], "read_only": false, "operator": false, "roots": [], "namespaces": []}',1798746509344117,NULL);
COMMIT;
