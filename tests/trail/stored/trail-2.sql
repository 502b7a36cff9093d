BEGIN TRANSACTION;
CREATE TABLE faults (
        request_id TEXT NOT NULL, time TEXT NOT NULL, upstream TEXT, model TEXT,
        fault TEXT NOT NULL, mid_answer INTEGER NOT NULL, retention REAL
    );
INSERT INTO "faults" VALUES('d95aea94412c3d1e','2026-12-30T06:48:32.196+00:00','http://127.0.0.1:18485','half-call','truncated',1,7776000.0);
INSERT INTO "faults" VALUES('088c1cb2efba2747','2026-12-30T06:48:32.197+00:00','http://127.0.0.1:18485','stall-in-reasoning-once','stalled',1,7776000.0);
INSERT INTO "faults" VALUES('3e4fa817c14a4c9f','2026-12-30T06:48:32.192+00:00','http://127.0.0.1:18485','stall-once','stalled',1,7776000.0);
CREATE TABLE requests (
        request_id TEXT NOT NULL, time TEXT NOT NULL, dialect TEXT NOT NULL, path TEXT NOT NULL,
        model TEXT, upstream TEXT, status INTEGER, outcome TEXT NOT NULL, fault TEXT,
        attempts INTEGER, tries TEXT, chunks INTEGER, bytes INTEGER, first_content_ms INTEGER,
        longest_gap_ms INTEGER, silence_ms INTEGER, paused_ms INTEGER, duration_ms INTEGER,
        finish_reason TEXT, output_tokens INTEGER, reasoning_tokens INTEGER,
        reasoning_only INTEGER, upstream_request_id TEXT, thread_id TEXT, run_id TEXT,
        client TEXT, stall_ms INTEGER, upstream_model TEXT, restart TEXT, waits TEXT,
        retention REAL
    );
INSERT INTO "requests" VALUES('354e94178b7c6d57','2026-12-30T06:48:31.699+00:00','chat','/v1/chat/completions','healthy','http://127.0.0.1:18485',200,'ok',NULL,1,'[{"upstream":"http://127.0.0.1:18485","status":200,"fault":null,"mid_answer":false,"start_ms":1,"first_content_ms":35,"duration_ms":433,"backup":false,"race":null,"quiet_ms":1,"silence_ms":1,"upstream_request_id":null,"model":"healthy"}]',17,2696,36,31,1,0,434,'stop',14,NULL,0,NULL,NULL,NULL,'claude',NULL,'healthy',NULL,'{"before_content":[30,35],"steady":[31,31]}',7776000.0);
INSERT INTO "requests" VALUES('3152a0c2b6a53dbe','2026-12-30T06:48:32.147+00:00','chat','/v1/chat/completions','http-429','http://127.0.0.1:18485',429,'refused',NULL,1,'[{"upstream":"http://127.0.0.1:18485","status":429,"fault":null,"mid_answer":false,"start_ms":1,"first_content_ms":null,"duration_ms":3,"backup":false,"race":null,"quiet_ms":0,"silence_ms":0,"upstream_request_id":null,"model":"http-429"}]',0,42,NULL,NULL,0,0,3,NULL,NULL,NULL,0,NULL,NULL,NULL,'openai-python',NULL,'http-429',NULL,NULL,7776000.0);
INSERT INTO "requests" VALUES('5e48c50484e59327','2026-12-30T06:48:32.162+00:00','chat','/v1/chat/completions','http-429','http://127.0.0.1:18485',429,'refused',NULL,1,'[{"upstream":"http://127.0.0.1:18485","status":429,"fault":null,"mid_answer":false,"start_ms":0,"first_content_ms":null,"duration_ms":3,"backup":false,"race":null,"quiet_ms":0,"silence_ms":0,"upstream_request_id":null,"model":"http-429"}]',0,42,NULL,NULL,0,0,3,NULL,NULL,NULL,0,NULL,NULL,NULL,'openai-python',NULL,'http-429',NULL,NULL,7776000.0);
INSERT INTO "requests" VALUES('8182f22a425a2977','2026-12-30T06:48:32.176+00:00','chat','/v1/chat/completions','http-429','http://127.0.0.1:18485',429,'refused',NULL,1,'[{"upstream":"http://127.0.0.1:18485","status":429,"fault":null,"mid_answer":false,"start_ms":1,"first_content_ms":null,"duration_ms":2,"backup":false,"race":null,"quiet_ms":0,"silence_ms":0,"upstream_request_id":null,"model":"http-429"}]',0,42,NULL,NULL,0,0,3,NULL,NULL,NULL,0,NULL,NULL,NULL,'openai-python',NULL,'http-429',NULL,NULL,7776000.0);
INSERT INTO "requests" VALUES('d95aea94412c3d1e','2026-12-30T06:48:32.196+00:00','chat','/v1/chat/completions','half-call','http://127.0.0.1:18485',200,'failed','truncated',1,'[{"upstream":"http://127.0.0.1:18485","status":200,"fault":"truncated","mid_answer":true,"start_ms":0,"first_content_ms":34,"duration_ms":215,"backup":false,"race":null,"quiet_ms":0,"silence_ms":0,"upstream_request_id":null,"model":"half-call"}]',11,1788,35,31,0,0,217,'tool_calls',NULL,NULL,0,NULL,NULL,NULL,'openai-python',NULL,'half-call',NULL,NULL,7776000.0);
INSERT INTO "requests" VALUES('088c1cb2efba2747','2026-12-30T06:48:32.197+00:00','chat','/v1/chat/completions','stall-in-reasoning-once','http://127.0.0.1:18485',200,'recovered','stalled',2,'[{"upstream":"http://127.0.0.1:18485","status":200,"fault":"stalled","mid_answer":true,"start_ms":0,"first_content_ms":34,"duration_ms":12499,"backup":false,"race":null,"quiet_ms":12433,"silence_ms":12433,"upstream_request_id":null,"model":"stall-in-reasoning-once"},{"upstream":"http://127.0.0.1:18485","status":200,"fault":null,"mid_answer":false,"start_ms":12066,"first_content_ms":37,"duration_ms":433,"backup":true,"race":"won","quiet_ms":1,"silence_ms":1,"upstream_request_id":null,"model":"stall-in-reasoning-once"}]',17,2696,12104,36,1,0,12504,'stop',14,NULL,0,NULL,NULL,NULL,'opencode',12433,'stall-in-reasoning-once',NULL,'{"before_content":[33,37],"steady":[36,36]}',7776000.0);
INSERT INTO "requests" VALUES('3e4fa817c14a4c9f','2026-12-30T06:48:32.192+00:00','chat','/v1/chat/completions','stall-once','http://127.0.0.1:18485',200,'failed','stalled',2,'[{"upstream":"http://127.0.0.1:18485","status":200,"fault":"stalled","mid_answer":true,"start_ms":1,"first_content_ms":32,"duration_ms":12655,"backup":false,"race":null,"quiet_ms":12440,"silence_ms":12440,"upstream_request_id":null,"model":"stall-once"},{"upstream":"http://127.0.0.1:18485","status":200,"fault":null,"mid_answer":false,"start_ms":12216,"first_content_ms":36,"duration_ms":440,"backup":true,"race":"won","quiet_ms":0,"silence_ms":0,"upstream_request_id":null,"model":"stall-once"}]',8,1323,32,31,12440,0,12665,NULL,NULL,NULL,0,NULL,NULL,NULL,'qwen',12440,'stall-once','asked',NULL,7776000.0);
INSERT INTO "requests" VALUES('f3058f44e97ae0e6','2026-12-30T06:48:44.874+00:00','chat','/v1/chat/completions','stall-once','http://127.0.0.1:18485',200,'ok',NULL,0,'[]',17,2696,NULL,NULL,0,0,1,'stop',14,NULL,0,NULL,NULL,NULL,'qwen',NULL,'stall-once','served',NULL,7776000.0);
INSERT INTO "requests" VALUES('6af9390a84cc3c5b','2026-12-30T06:48:44.905+00:00','chat','/v1/chat/completions','healthy','http://127.0.0.1:18485',200,'ok',NULL,1,'[{"upstream":"http://127.0.0.1:18485","status":200,"fault":null,"mid_answer":false,"start_ms":1,"first_content_ms":null,"duration_ms":4,"backup":false,"race":null,"quiet_ms":0,"silence_ms":0,"upstream_request_id":null,"model":"healthy"}]',0,312,NULL,NULL,0,0,7,NULL,NULL,NULL,0,NULL,NULL,NULL,'openai-python',NULL,'healthy',NULL,'{"document":[3,4]}',7776000.0);
CREATE INDEX requests_by_time ON requests (time, retention);
CREATE INDEX faults_by_time ON faults (time, retention);
CREATE INDEX requests_summed ON requests (
        upstream, model, upstream_model, client, outcome, restart,
        time, first_content_ms, longest_gap_ms
    );
CREATE INDEX requests_with_waits ON requests (upstream, upstream_model, (instr(waits, '"document"') > 0), time)
        WHERE waits IS NOT NULL;
COMMIT;
PRAGMA application_id = 1937006956;
PRAGMA user_version = 2;
