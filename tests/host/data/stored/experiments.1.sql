BEGIN TRANSACTION;
CREATE TABLE experiments (
	id TEXT NOT NULL, 
	repository TEXT NOT NULL, 
	principal TEXT NOT NULL, 
	time_us BIGINT NOT NULL, 
	"plan" BLOB NOT NULL, 
	state BLOB NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "experiments" VALUES('experiment-1','r','local',0,X'',X'0A0C6578706572696D656E742D31220B636F6E76656E74696F6E73');
CREATE TABLE schema_versions (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "schema_versions" VALUES(1);
CREATE TABLE trials (
	experiment TEXT NOT NULL, 
	place BIGINT NOT NULL, 
	trial BLOB NOT NULL, 
	PRIMARY KEY (experiment, place)
);
CREATE INDEX ix_experiments_repository ON experiments (repository);
COMMIT;
