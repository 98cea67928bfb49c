-- breaking
-- An older build would not find the events in a shared row, so its devices would miss deletes.

-- Set in a row that several accounts share, whose inbox is /namespace/bucket.
-- Such a row's events have tabs between them, and the nth is for the nth account.
ALTER TABLE lapse.sync_log ADD accounts text[] COLLATE "C";
-- A shared row is a few kilobytes, and compressing it would cost more than writing it.
ALTER TABLE lapse.sync_log SET (toast_tuple_target = 8160);
