BEGIN TRANSACTION;
CREATE TABLE faults (
        request_id TEXT NOT NULL, time TEXT NOT NULL, upstream TEXT, model TEXT,
        fault TEXT NOT NULL, mid_answer INTEGER NOT NULL
    );
INSERT INTO "faults" VALUES('676e7b6821d7cb2d','2026-12-30T05:54:03.880+00:00','http://127.0.0.1:18585','stall-in-reasoning-once','stalled',1);
INSERT INTO "faults" VALUES('5a0c0ad51ad7f2c8','2026-12-30T05:54:04.946+00:00','http://127.0.0.1:18585','truncate','truncated',1);
CREATE TABLE requests (
        request_id TEXT NOT NULL, time TEXT NOT NULL, dialect TEXT NOT NULL, path TEXT NOT NULL,
        model TEXT, upstream TEXT, status INTEGER, outcome TEXT NOT NULL, fault TEXT,
        attempts INTEGER, tries TEXT, chunks INTEGER, bytes INTEGER, first_content_ms INTEGER,
        longest_gap_ms INTEGER, silence_ms INTEGER, paused_ms INTEGER, duration_ms INTEGER,
        finish_reason TEXT, output_tokens INTEGER, reasoning_tokens INTEGER,
        reasoning_only INTEGER, upstream_request_id TEXT, thread_id TEXT, run_id TEXT
    , client TEXT, stall_ms INTEGER);
INSERT INTO "requests" VALUES('ac8d65cef175c91a','2026-12-30T05:54:03.432+00:00','chat','/v1/chat/completions','healthy','http://127.0.0.1:18585',200,'ok',NULL,1,'[{"upstream":"http://127.0.0.1:18585","status":200,"fault":null,"mid_answer":false,"start_ms":1,"first_content_ms":37,"duration_ms":433,"backup":false,"race":null,"quiet_ms":0}]',17,2696,37,31,0,0,435,'stop',14,NULL,0,NULL,NULL,NULL,'opencode',NULL);
INSERT INTO "requests" VALUES('676e7b6821d7cb2d','2026-12-30T05:54:03.880+00:00','chat','/v1/chat/completions','stall-in-reasoning-once','http://127.0.0.1:18585',200,'recovered','stalled',2,'[{"upstream":"http://127.0.0.1:18585","status":200,"fault":"stalled","mid_answer":true,"start_ms":1,"first_content_ms":33,"duration_ms":1006,"backup":false,"race":null,"quiet_ms":943},{"upstream":"http://127.0.0.1:18585","status":200,"fault":null,"mid_answer":false,"start_ms":564,"first_content_ms":44,"duration_ms":442,"backup":true,"race":"won","quiet_ms":0}]',17,2696,608,35,0,0,1013,'stop',14,NULL,0,NULL,NULL,NULL,'opencode',943);
INSERT INTO "requests" VALUES('b0795f275243071e','2026-12-30T05:54:04.912+00:00','chat','/v1/chat/completions','http-429','http://127.0.0.1:18585',429,'refused',NULL,1,'[{"upstream":"http://127.0.0.1:18585","status":429,"fault":null,"mid_answer":false,"start_ms":1,"first_content_ms":null,"duration_ms":8,"backup":false,"race":null,"quiet_ms":1}]',0,42,NULL,NULL,1,0,11,NULL,NULL,NULL,0,NULL,NULL,NULL,'opencode',NULL);
INSERT INTO "requests" VALUES('5a0c0ad51ad7f2c8','2026-12-30T05:54:04.946+00:00','chat','/v1/chat/completions','truncate','http://127.0.0.1:18585',200,'failed','truncated',1,'[{"upstream":"http://127.0.0.1:18585","status":200,"fault":"truncated","mid_answer":true,"start_ms":0,"first_content_ms":38,"duration_ms":221,"backup":false,"race":null,"quiet_ms":0}]',8,1323,38,30,0,0,222,NULL,NULL,NULL,0,NULL,NULL,NULL,'opencode',NULL);
CREATE INDEX requests_by_time ON requests (time);
CREATE INDEX faults_by_time ON faults (time);
CREATE INDEX requests_summed ON requests
        (upstream, model, outcome, time, first_content_ms, longest_gap_ms);
CREATE INDEX faults_summed ON faults (upstream, model, fault, mid_answer, time);
COMMIT;
PRAGMA application_id = 1937006956;
PRAGMA user_version = 1;
