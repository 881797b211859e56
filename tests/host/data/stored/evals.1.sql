BEGIN TRANSACTION;
CREATE TABLE latest_transfer (
	repository TEXT NOT NULL, 
	experiment TEXT NOT NULL, 
	time_us BIGINT NOT NULL, 
	figures JSON NOT NULL, 
	PRIMARY KEY (repository)
);
CREATE TABLE schema_versions (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "schema_versions" VALUES(1);
CREATE TABLE task_performance (
	number INTEGER NOT NULL, 
	repository TEXT NOT NULL, 
	id TEXT NOT NULL, 
	run TEXT NOT NULL, 
	task TEXT NOT NULL, 
	fingerprint TEXT NOT NULL, 
	domain TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	model TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	experiment TEXT NOT NULL, 
	arm TEXT NOT NULL, 
	breaches TEXT NOT NULL, 
	lessons TEXT NOT NULL, 
	day TEXT NOT NULL, 
	attempt BIGINT NOT NULL, 
	breach_count BIGINT NOT NULL, 
	time_us BIGINT NOT NULL, 
	infrastructure_failed BOOLEAN NOT NULL, 
	probe BOOLEAN NOT NULL, 
	seconds DOUBLE NOT NULL, 
	reward DOUBLE, 
	trajectory_score DOUBLE, 
	tokens BIGINT, 
	cost_nanodollars BIGINT, 
	PRIMARY KEY (number)
);
INSERT INTO "task_performance" VALUES(1,'file:///tmp/ferrum-example/project','a','r','t','','','','','verified','','','','','2026-12-31',1,0,1798746509314887,0,0,0.0,1.0,NULL,NULL,NULL);
CREATE UNIQUE INDEX task_performance_by_id ON task_performance (repository, id);
CREATE INDEX task_performance_in_order ON task_performance (repository, number);
COMMIT;
