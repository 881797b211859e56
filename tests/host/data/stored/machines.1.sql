BEGIN TRANSACTION;
CREATE TABLE actions (
	number INTEGER NOT NULL, 
	machine_id TEXT NOT NULL, 
	action TEXT NOT NULL, 
	principal TEXT NOT NULL, 
	state_before TEXT NOT NULL, 
	state_after TEXT NOT NULL, 
	note TEXT NOT NULL, 
	started_at_us BIGINT NOT NULL, 
	ended_at_us BIGINT, 
	PRIMARY KEY (number)
);
INSERT INTO "actions" VALUES(1,'machine-b7e07d230c88ea306b22992a','create','local','building','active','',1798750239367976,1798750240176746);
INSERT INTO "actions" VALUES(2,'machine-b7e07d230c88ea306b22992a','stop','local','active','stopped','',1798750240258337,1798750240543241);
CREATE TABLE machines (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	name TEXT NOT NULL, 
	driver TEXT NOT NULL, 
	node TEXT NOT NULL, 
	size TEXT NOT NULL, 
	image TEXT NOT NULL, 
	checkout TEXT NOT NULL, 
	state TEXT NOT NULL, 
	task TEXT NOT NULL, 
	fault TEXT NOT NULL, 
	idle_seconds INTEGER NOT NULL, 
	delete_when_idle BOOLEAN NOT NULL, 
	version BIGINT NOT NULL, 
	created_at_us BIGINT NOT NULL, 
	used_at_us BIGINT NOT NULL, 
	PRIMARY KEY (number), 
	UNIQUE (id)
);
INSERT INTO "machines" VALUES(1,'machine-b7e07d230c88ea306b22992a','local','m','local','example','medium','','/tmp/ferrum-example/project','stopped','','',14400,0,3,1798750239329917,1798750240541710);
CREATE TABLE schema_versions (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "schema_versions" VALUES(1);
CREATE TABLE snapshots (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	driver TEXT NOT NULL, 
	node TEXT NOT NULL, 
	machine_id TEXT NOT NULL, 
	size TEXT NOT NULL, 
	image TEXT NOT NULL, 
	created_at_us BIGINT NOT NULL, 
	PRIMARY KEY (number), 
	UNIQUE (id)
);
CREATE INDEX ix_machines_owner ON machines (owner);
CREATE INDEX ix_actions_machine_id ON actions (machine_id);
COMMIT;
