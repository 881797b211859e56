BEGIN TRANSACTION;
CREATE TABLE edges (
	source INTEGER NOT NULL, 
	type TEXT NOT NULL, 
	id INTEGER NOT NULL, 
	target INTEGER NOT NULL, 
	graph TEXT NOT NULL, 
	managed BOOLEAN NOT NULL, 
	properties TEXT NOT NULL, 
	PRIMARY KEY (source, type, id)
)
 WITHOUT ROWID

;
INSERT INTO "edges" VALUES(1,'HAS_STEP',5,4,'default',1,'{}');
INSERT INTO "edges" VALUES(1,'HAS_STEP',7,6,'default',1,'{}');
INSERT INTO "edges" VALUES(2,'HAS_PLAN',3,1,'default',1,'{}');
INSERT INTO "edges" VALUES(6,'DEPENDS_ON',8,4,'default',1,'{}');
INSERT INTO "edges" VALUES(9,'HAS_STEP',13,12,'default',1,'{}');
INSERT INTO "edges" VALUES(10,'HAS_PLAN',11,9,'default',1,'{}');
INSERT INTO "edges" VALUES(12,'RESULTED_IN',15,14,'default',1,'{}');
CREATE TABLE element_counts (
	graph TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	amount INTEGER NOT NULL, 
	PRIMARY KEY (graph, kind, name)
)
 WITHOUT ROWID

;
INSERT INTO "element_counts" VALUES('default','label','Goal',2);
INSERT INTO "element_counts" VALUES('default','label','Outcome',1);
INSERT INTO "element_counts" VALUES('default','label','Plan',2);
INSERT INTO "element_counts" VALUES('default','label','Step',3);
INSERT INTO "element_counts" VALUES('default','nodes','',8);
INSERT INTO "element_counts" VALUES('default','type','DEPENDS_ON',1);
INSERT INTO "element_counts" VALUES('default','type','HAS_PLAN',2);
INSERT INTO "element_counts" VALUES('default','type','HAS_STEP',3);
INSERT INTO "element_counts" VALUES('default','type','RESULTED_IN',1);
CREATE TABLE last_element_id (
	id INTEGER NOT NULL
);
INSERT INTO "last_element_id" VALUES(15);
CREATE TABLE node_terms (
	term INTEGER NOT NULL, 
	node INTEGER NOT NULL, 
	PRIMARY KEY (term, node)
)
 WITHOUT ROWID

;
INSERT INTO "node_terms" VALUES(-8082881844586594804,6);
INSERT INTO "node_terms" VALUES(-7520483017235260318,1);
INSERT INTO "node_terms" VALUES(-7245463629780924693,10);
INSERT INTO "node_terms" VALUES(-7114681202437078076,1);
INSERT INTO "node_terms" VALUES(-2815381009921513583,1);
INSERT INTO "node_terms" VALUES(-2815381009921513583,9);
INSERT INTO "node_terms" VALUES(-2699111930533690536,4);
INSERT INTO "node_terms" VALUES(-2454958049884353399,9);
INSERT INTO "node_terms" VALUES(-2454958049884353399,12);
INSERT INTO "node_terms" VALUES(-2151279833629710884,14);
INSERT INTO "node_terms" VALUES(-2046132790685271947,4);
INSERT INTO "node_terms" VALUES(-1526026984423640644,2);
INSERT INTO "node_terms" VALUES(-973362185408006233,4);
INSERT INTO "node_terms" VALUES(-973362185408006233,6);
INSERT INTO "node_terms" VALUES(-708733928698275443,9);
INSERT INTO "node_terms" VALUES(-392892656570720642,4);
INSERT INTO "node_terms" VALUES(-392892656570720642,6);
INSERT INTO "node_terms" VALUES(-392892656570720642,12);
INSERT INTO "node_terms" VALUES(-314533982480058050,12);
INSERT INTO "node_terms" VALUES(-101136948824460382,1);
INSERT INTO "node_terms" VALUES(-101136948824460382,2);
INSERT INTO "node_terms" VALUES(-101136948824460382,4);
INSERT INTO "node_terms" VALUES(-101136948824460382,6);
INSERT INTO "node_terms" VALUES(-101136948824460382,9);
INSERT INTO "node_terms" VALUES(-101136948824460382,10);
INSERT INTO "node_terms" VALUES(-101136948824460382,12);
INSERT INTO "node_terms" VALUES(-101136948824460382,14);
INSERT INTO "node_terms" VALUES(-40047030973500806,4);
INSERT INTO "node_terms" VALUES(495238397816326860,2);
INSERT INTO "node_terms" VALUES(495238397816326860,10);
INSERT INTO "node_terms" VALUES(499793129414759141,1);
INSERT INTO "node_terms" VALUES(539339421676804819,14);
INSERT INTO "node_terms" VALUES(953410577375061476,14);
INSERT INTO "node_terms" VALUES(1328281116370766312,12);
INSERT INTO "node_terms" VALUES(1667581709654063798,4);
INSERT INTO "node_terms" VALUES(1667581709654063798,6);
INSERT INTO "node_terms" VALUES(1733547347575468954,14);
INSERT INTO "node_terms" VALUES(1959430195541006554,12);
INSERT INTO "node_terms" VALUES(1980805317883189165,14);
INSERT INTO "node_terms" VALUES(3113856728886758058,14);
INSERT INTO "node_terms" VALUES(3998994381619816340,6);
INSERT INTO "node_terms" VALUES(5049863260733048309,6);
INSERT INTO "node_terms" VALUES(5131742538222785201,14);
INSERT INTO "node_terms" VALUES(5401676259733440467,12);
INSERT INTO "node_terms" VALUES(5401676259733440467,14);
INSERT INTO "node_terms" VALUES(5988074890686161969,9);
INSERT INTO "node_terms" VALUES(6345412224675955189,12);
CREATE TABLE nodes (
	id INTEGER NOT NULL, 
	graph TEXT NOT NULL, 
	labels TEXT NOT NULL, 
	managed BOOLEAN NOT NULL, 
	properties TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "nodes" VALUES(1,'default','["Plan"]',1,'{"id":"plan-7113fb32ebdab06c","status":"open","created_at":"2026-12-31T19:48:28.876788Z"}');
INSERT INTO "nodes" VALUES(2,'default','["Goal"]',1,'{"text":"Ship it"}');
INSERT INTO "nodes" VALUES(4,'default','["Step"]',1,'{"plan_id":"plan-7113fb32ebdab06c","key":"a","title":"First","status":"ready","attempts":0}');
INSERT INTO "nodes" VALUES(6,'default','["Step"]',1,'{"plan_id":"plan-7113fb32ebdab06c","key":"b","title":"Second","status":"waiting","attempts":0}');
INSERT INTO "nodes" VALUES(9,'default','["Plan"]',1,'{"id":"plan-e6bf73b95a31a7ca","status":"done","created_at":"2026-12-31T19:48:33.099525Z"}');
INSERT INTO "nodes" VALUES(10,'default','["Goal"]',1,'{"text":"Explain tides"}');
INSERT INTO "nodes" VALUES(12,'default','["Step"]',1,'{"plan_id":"plan-e6bf73b95a31a7ca","key":"fix","title":"Do fix","status":"done","attempts":1,"agent":"team-b245e54be906"}');
INSERT INTO "nodes" VALUES(14,'default','["Outcome"]',1,'{"success":true,"summary":"its section is written","agent":"team-b245e54be906","attempt":1,"tools":[],"seconds":0.132,"finished_at":"2026-12-31T19:48:33.251734Z"}');
CREATE TABLE schema_versions (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "schema_versions" VALUES(1);
CREATE INDEX edges_by_id ON edges (id);
CREATE INDEX edges_by_type ON edges (graph, type, id);
CREATE INDEX edges_by_target ON edges (target, type, id);
COMMIT;
