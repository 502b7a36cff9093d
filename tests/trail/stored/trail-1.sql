BEGIN TRANSACTION;
CREATE TABLE faults (
        request_id TEXT NOT NULL, time TEXT NOT NULL, upstream TEXT, model TEXT,
        fault TEXT NOT NULL, mid_answer INTEGER NOT NULL
    );
INSERT INTO "faults" VALUES('b8f44769ffbe520b','2026-12-25T14:15:50.100+00:00','http://127.0.0.1:18485','empty-once','empty',0);
CREATE TABLE requests (
        request_id TEXT NOT NULL, time TEXT NOT NULL, dialect TEXT NOT NULL, path TEXT NOT NULL,
        model TEXT, upstream TEXT, status INTEGER, outcome TEXT NOT NULL, fault TEXT,
        attempts INTEGER, tries TEXT, chunks INTEGER, bytes INTEGER, first_content_ms INTEGER,
        longest_gap_ms INTEGER, silence_ms INTEGER, paused_ms INTEGER, duration_ms INTEGER,
        finish_reason TEXT, output_tokens INTEGER, reasoning_tokens INTEGER,
        reasoning_only INTEGER, upstream_request_id TEXT, thread_id TEXT, run_id TEXT
    );
INSERT INTO "requests" VALUES('b8f44769ffbe520b','2026-12-25T14:15:50.100+00:00','chat','/v1/chat/completions','empty-once','http://127.0.0.1:18485',200,'recovered','empty',2,'[{"upstream":"http://127.0.0.1:18485","status":200,"fault":"empty","mid_answer":false,"start_ms":1,"first_content_ms":null,"duration_ms":3},{"upstream":"http://127.0.0.1:18485","status":200,"fault":null,"mid_answer":false,"start_ms":52,"first_content_ms":33,"duration_ms":430}]',17,2696,85,30,0,4,483,'stop',14,NULL,0,NULL,NULL,NULL);
CREATE INDEX requests_by_time ON requests (time);
CREATE INDEX faults_by_time ON faults (time);
CREATE INDEX requests_summed ON requests
        (upstream, model, outcome, time, first_content_ms, longest_gap_ms);
CREATE INDEX faults_summed ON faults (upstream, model, fault, mid_answer, time);
COMMIT;
PRAGMA application_id = 1937006956;
PRAGMA user_version = 1;
