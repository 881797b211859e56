BEGIN TRANSACTION;
CREATE TABLE budgets (
	"key" TEXT NOT NULL, 
	run TEXT NOT NULL, 
	task TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	project TEXT NOT NULL, 
	token TEXT NOT NULL, 
	allowed TEXT NOT NULL, 
	spent TEXT NOT NULL, 
	period BIGINT NOT NULL, 
	unit BIGINT NOT NULL, 
	unpriced_calls BIGINT NOT NULL, 
	set_at_us BIGINT NOT NULL, 
	counted_from BIGINT, 
	PRIMARY KEY ("key")
);
INSERT INTO "budgets" VALUES('e98e9d5db46fcb66a987b0a4df0fbd56','','','','','','15000000000000','3000000000',1,1,0,1798746509030093,0);
CREATE TABLE ledger (
	id INTEGER NOT NULL, 
	time_us BIGINT NOT NULL, 
	day BIGINT NOT NULL, 
	month BIGINT NOT NULL, 
	calls BIGINT NOT NULL, 
	failed_calls BIGINT NOT NULL, 
	estimated_calls BIGINT NOT NULL, 
	unpriced_calls BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	cache_read_tokens BIGINT NOT NULL, 
	cache_write_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	cost_milli BIGINT NOT NULL, 
	cost_rest BIGINT NOT NULL, 
	cache_write_1h_tokens BIGINT NOT NULL, 
	web_searches BIGINT NOT NULL, 
	run TEXT NOT NULL, 
	task TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	project TEXT NOT NULL, 
	token TEXT NOT NULL, 
	provider TEXT NOT NULL, 
	model TEXT NOT NULL, 
	purpose TEXT NOT NULL, 
	speed TEXT NOT NULL, 
	service_tier TEXT NOT NULL, 
	price_source TEXT NOT NULL, 
	audio BOOLEAN NOT NULL, 
	rates JSON, 
	request_id TEXT, 
	digest TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "ledger" VALUES(1,1798746509245944,20818,20788,1,0,0,0,1000,0,0,0,3,0,0,0,'','','','project','local','anthropic','claude-sonnet-4-6','','','','genai-prices 0.4.0',0,'{"input": 3000000, "output": 15000000, "cache_read": 300000, "cache_write": 3750000, "cache_write_1h": 6000000, "web_search": 10000000, "request": null}',NULL,NULL);
CREATE TABLE prices (
	provider TEXT NOT NULL, 
	model TEXT NOT NULL, 
	above_tokens BIGINT NOT NULL, 
	rates JSON NOT NULL, 
	PRIMARY KEY (provider, model, above_tokens)
);
CREATE TABLE projects (
	"key" TEXT NOT NULL, 
	name TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "projects" VALUES('50ca301f6b9e570383d17c95a2dd7c5c','project');
CREATE TABLE reservations (
	id TEXT NOT NULL, 
	run TEXT NOT NULL, 
	task TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	project TEXT NOT NULL, 
	token TEXT NOT NULL, 
	provider TEXT NOT NULL, 
	model TEXT NOT NULL, 
	cost TEXT NOT NULL, 
	request_id TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	tokens BIGINT NOT NULL, 
	expires_at_us BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE schema_versions (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "schema_versions" VALUES(1);
CREATE TABLE totals (
	"key" TEXT NOT NULL, 
	day BIGINT NOT NULL, 
	month BIGINT NOT NULL, 
	calls BIGINT NOT NULL, 
	failed_calls BIGINT NOT NULL, 
	estimated_calls BIGINT NOT NULL, 
	unpriced_calls BIGINT NOT NULL, 
	input_tokens BIGINT NOT NULL, 
	cache_read_tokens BIGINT NOT NULL, 
	cache_write_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	cost_milli BIGINT NOT NULL, 
	cost_rest BIGINT NOT NULL, 
	run TEXT NOT NULL, 
	task TEXT NOT NULL, 
	agent TEXT NOT NULL, 
	project TEXT NOT NULL, 
	token TEXT NOT NULL, 
	provider TEXT NOT NULL, 
	model TEXT NOT NULL, 
	purpose TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "totals" VALUES('0286faf2bf62049c5d67b8d3f681aae1',20818,20788,1,0,0,0,1000,0,0,0,3,0,'','','','project','local','anthropic','claude-sonnet-4-6','');
CREATE INDEX ledger_unpriced ON ledger (id) WHERE unpriced_calls = 1;
CREATE INDEX ledger_by_time ON ledger (time_us);
CREATE UNIQUE INDEX ledger_by_request ON ledger (request_id, token) WHERE request_id IS NOT NULL;
CREATE INDEX totals_by_day ON totals (day);
CREATE INDEX totals_by_run ON totals (run);
CREATE INDEX budgets_by_run ON budgets (run, task);
CREATE INDEX reservations_by_expiry ON reservations (expires_at_us);
COMMIT;
