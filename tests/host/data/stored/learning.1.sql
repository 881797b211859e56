BEGIN TRANSACTION;
CREATE TABLE editions (
	shelf TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	text TEXT NOT NULL, 
	PRIMARY KEY (shelf, number)
);
INSERT INTO "editions" VALUES('example-84fcd554',1,'# Dreams

<!-- edition 1 -->

Reword a lesson, move it to another section, delete it to retire it, or add your own as a bullet. Anything else that you write is kept under the last heading.

## Active

## On trial

- **L1** `pytest` has failed with “ModuleNotFoundError: No module named ''shop''”; using `uv run pytest` instead worked.
  > A lesson for every task. Episodes: 2. Helpful: 0. Harmful: 0.

## Retired

## The last dream

## Your notes
');
INSERT INTO "editions" VALUES('example-84fcd554',2,'# Dreams

<!-- edition 2 -->

Reword a lesson, move it to another section, delete it to retire it, or add your own as a bullet. Anything else that you write is kept under the last heading.

## Active

## On trial

- **L1** `pytest` has failed with “ModuleNotFoundError: No module named ''shop''”; using `uv run pytest` instead worked.
  > A lesson for every task. Episodes: 2. Helpful: 0. Harmful: 0.

## Retired

## The last dream

2026-12-31 19:48 UTC, with no model. Episodes replayed: 2. Repeated failures: 1. Lessons: 1 new, 0 merged, 0 withheld.

- In 2 episodes: `pytest` failed with `ModuleNotFoundError: No module named ''shop''`. It was mended by using `uv run pytest` instead.

## Your notes
');
CREATE TABLE lessons (
	shelf TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	lesson JSON NOT NULL, 
	signatures JSON NOT NULL, 
	remembered TEXT NOT NULL, 
	PRIMARY KEY (shelf, number)
);
INSERT INTO "lessons" VALUES('example-84fcd554',1,'{"id": "L1", "kind": "command", "text": "`pytest` has failed with \u201cModuleNotFoundError: No module named ''shop''\u201d; using `uv run pytest` instead worked.", "example": "", "state": "trial", "scope": {"tasks": ["Add coupons", "Fix the cart"], "paths": [], "domains": [], "everywhere": true}, "episodes": ["episode-735a7eb6b7bb3edb", "episode-2f92b2fa8fac04ed"], "helpful": 0, "harmful": 0, "author": "", "decided": false, "failure": ""}','["38865f91f114bb211bb83e3849580c72"]','Lesson L1, on trial: `pytest` has failed with “ModuleNotFoundError: No module named ''shop''”; using `uv run pytest` instead worked.');
CREATE TABLE outcomes (
	shelf TEXT NOT NULL, 
	request_id TEXT NOT NULL, 
	PRIMARY KEY (shelf, request_id)
);
CREATE TABLE revisions (
	shelf TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	place BIGINT NOT NULL, 
	lesson JSON NOT NULL, 
	reason TEXT NOT NULL, 
	time_us BIGINT NOT NULL, 
	undone BOOLEAN NOT NULL, 
	PRIMARY KEY (shelf, number, place)
);
INSERT INTO "revisions" VALUES('example-84fcd554',1,0,'{"id": "L1", "kind": "command", "text": "`pytest` has failed with \u201cModuleNotFoundError: No module named ''shop''\u201d; using `uv run pytest` instead worked.", "example": "", "state": "trial", "scope": {"tasks": ["Add coupons", "Fix the cart"], "paths": [], "domains": [], "everywhere": true}, "episodes": ["episode-735a7eb6b7bb3edb", "episode-2f92b2fa8fac04ed"], "helpful": 0, "harmful": 0, "author": "", "decided": false, "failure": ""}','found by a dream',1798746507448074,0);
CREATE TABLE schema_versions (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "schema_versions" VALUES(1);
CREATE TABLE shelves (
	id TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	notes TEXT DEFAULT '' NOT NULL, 
	dream TEXT DEFAULT '' NOT NULL, 
	numbered BIGINT DEFAULT '0' NOT NULL, 
	solved BIGINT DEFAULT '0' NOT NULL, 
	failed BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE ("key")
);
INSERT INTO "shelves" VALUES('example-84fcd554','named:example','','2026-12-31 19:48 UTC, with no model. Episodes replayed: 2. Repeated failures: 1. Lessons: 1 new, 0 merged, 0 withheld.

- In 2 episodes: `pytest` failed with `ModuleNotFoundError: No module named ''shop''`. It was mended by using `uv run pytest` instead.',1,0,0);
CREATE TABLE sightings (
	shelf TEXT NOT NULL, 
	signature TEXT NOT NULL, 
	episode TEXT NOT NULL, 
	reflected BOOLEAN NOT NULL, 
	PRIMARY KEY (shelf, signature, episode)
);
INSERT INTO "sightings" VALUES('example-84fcd554','38865f91f114bb211bb83e3849580c72','episode-735a7eb6b7bb3edb',0);
INSERT INTO "sightings" VALUES('example-84fcd554','38865f91f114bb211bb83e3849580c72','episode-2f92b2fa8fac04ed',0);
COMMIT;
