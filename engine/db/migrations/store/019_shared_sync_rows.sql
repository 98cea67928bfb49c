-- breaking
-- An older build would not find the events in a shared row, so its devices would miss deletes.

-- Both are set in a row that several accounts share, whose inbox is /namespace/bucket. The nth delete is for the nth account.
ALTER TABLE lapse.sync_log ADD accounts text[] COLLATE "C", ADD deletes bytea, ALTER events DROP NOT NULL;
