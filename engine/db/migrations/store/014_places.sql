-- breaking
-- An older build would send a purge without asking whether the file is in use, and would end an undo copy during a pause.

-- These were there for release 0.1 alone.
DROP FUNCTION lapse.note_newer_rules(), lapse.confirm_whole() CASCADE;
ALTER TABLE lapse.namespaces DROP has_newer_rules;

-- A process checks the schema only as it starts. But every batch of an older build begins with lapse.enter, so from here
-- on one that is still running can neither destroy a record nor write a rule.
DROP FUNCTION lapse.enter(text, boolean), lapse.standing_of(text);
ALTER TYPE lapse.standing DROP ATTRIBUTE unreadable_rule;

CREATE FUNCTION lapse.state_of(tenant text) RETURNS lapse.standing LANGUAGE plpgsql VOLATILE AS $$
DECLARE
  standing lapse.standing;
BEGIN
  SELECT lapse.clock(), own.revision, c.keyring_id,
         coalesce(c.incarnation = lapse.incarnation(), false) AND tenant <> ALL(c.waiting_namespaces),
         coalesce(own.paused_at, whole.paused_at) IS NOT NULL, coalesce(cardinality(own.unreadable_holds) > 0, false),
         coalesce(lapse.ms(greatest(own.resumed_at, whole.resumed_at)), 0)
    INTO STRICT standing
    FROM lapse.confirmation c
    LEFT JOIN lapse.namespaces own ON own.name = tenant
    LEFT JOIN lapse.namespaces whole ON whole.name = '*';
  RETURN standing;
END $$;

-- Batches take the fence shared, and writers of rules exclusively. At READ COMMITTED each statement here has a snapshot of
-- its own, so the state is read after the wait.
CREATE FUNCTION lapse.fence(tenant text, writing boolean) RETURNS lapse.standing LANGUAGE plpgsql VOLATILE AS $$
BEGIN
  IF tenant <> '*' THEN
    PERFORM pg_advisory_xact_lock_shared(1279348819, hashtext('*'));
  END IF;
  IF writing THEN
    PERFORM pg_advisory_xact_lock(1279348819, hashtext(tenant));
  ELSE
    PERFORM pg_advisory_xact_lock_shared(1279348819, hashtext(tenant));
  END IF;
  RETURN lapse.state_of(tenant);
END $$;

-- Waits for the batches that an older build has in flight.
SELECT pg_advisory_xact_lock(1279348819, hashtext('*'));

-- What a change of rules has called for in one place: a pass over all that waits there, which has come as far as `position`.
CREATE TABLE lapse.place_reviews (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  namespace text COLLATE "C" NOT NULL,
  place text NOT NULL,
  -- From when the earliest erasure that it serves is in effect. Null if it serves none.
  erased_at timestamptz,
  position bigint NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX place_reviews_not_begun ON lapse.place_reviews (namespace, place) WHERE position = 0;

-- A row that waits for a hold or a minimum is tried again if the rules have changed since it was last tried.
ALTER TABLE lapse.blocked_rows ADD tried_at timestamptz NOT NULL DEFAULT '-infinity';
ALTER TABLE lapse.table_walks ADD rules_changed_at timestamptz NOT NULL DEFAULT '-infinity';

-- For the files of rows: the column that named them, so that each attempt can ask whether a row has one again.
ALTER TABLE lapse.tombstones ADD origin json;

-- `purges` are those that wait for a copy to end, because it has their file.
ALTER TABLE lapse.held_copies ADD purges jsonb;
CREATE INDEX held_copies_by_value ON lapse.held_copies USING gin (content jsonb_path_ops, dependents jsonb_path_ops) WHERE is_kept;

UPDATE lapse.undo_copies SET check_at = '-infinity' WHERE kept_from <> '{}';
ALTER TABLE lapse.undo_copies DROP kept_from, ADD purges jsonb,
  -- What it still has that open erasures reach: for each, how many records and why.
  ADD left_of_erasures jsonb,
  -- Why it could not be judged, the last time that was tried.
  ADD blocked_by text;
CREATE INDEX undo_copies_blocked ON lapse.undo_copies (policy_id) WHERE blocked_by IS NOT NULL;
CREATE INDEX undo_copies_due ON lapse.undo_copies (policy_id, check_at);
