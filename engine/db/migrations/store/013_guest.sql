-- breaking
-- An older build would store statements that lapse.keep_held_row no longer runs, and would not read all of an undo copy.

-- It selects what to copy, and the trigger does the inserting. It has each relation's oid from `relations`, which a dump
-- keeps by name.
ALTER TABLE lapse.protected_tables RENAME statement TO selection;
ALTER TABLE lapse.protected_tables ADD relations regclass[] NOT NULL DEFAULT '{}';
-- A filter may have its values in another style. Until it is written again, every row is copied.
UPDATE lapse.protected_tables SET selection = regexp_replace(selection, '^INSERT INTO [^)]*[)]', ''), holds_through = '-infinity';

-- Each of a row's columns as text. A json column can have an escape that no text can, such as that of NUL. So those are
-- masked while the row is taken apart, behind an escape that is valid whether or not its backslash is itself escaped.
CREATE FUNCTION lapse.texts_of(whole json) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
  RETURN (SELECT jsonb_object_agg(key, regexp_replace(value, E'(\\\\u0041|A)-lapse-mask-', E'\\\\u', 'g'))
            FROM json_each_text(regexp_replace(whole::text, E'\\\\u(0000|[dD][89a-fA-F])', E'\\\\u0041-lapse-mask-\\1', 'g')::json));
END $$;

-- For the triggers that `lapse protect` prints. It takes no lock that Lapse holds, and no fault of its own fails the write.
-- In doubt it copies: the verdict then destroys whatever no hold covers. It runs in the application's session, so it pins
-- the settings that Lapse's own sessions do.
CREATE OR REPLACE FUNCTION lapse.keep_held_row() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
  SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = postgres SET bytea_output = hex
  SET extra_float_digits = 3 SET standard_conforming_strings = on SET quote_all_identifiers = off AS $$
DECLARE
  latest timestamptz;
  copying lapse.protected_tables;
  selection text;
  copy lapse.held_copies;
BEGIN
  -- A subscriber that has the publisher's copies replicated makes none of its own.
  IF current_setting('session_replication_role') = 'replica' THEN
    IF EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = 'lapse.held_copies'::regclass) THEN
      RETURN CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
    END IF;
  END IF;
  -- With or without a hold: an old snapshot would miss a new hold too, and the refusal must not give one away.
  IF TG_OP = 'TRUNCATE' AND current_setting('transaction_isolation') NOT LIKE 'read %' THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = format('%s is protected by Lapse, and TRUNCATE would remove rows that this transaction cannot see', TG_RELID::regclass),
      HINT = 'Use DELETE, or truncate it at READ COMMITTED.';
  END IF;

  SELECT widened_at INTO latest FROM lapse.holds
   WHERE namespace = TG_ARGV[0] COLLATE "C" AND released_at IS NULL ORDER BY widened_at DESC LIMIT 1;
  IF FOUND THEN
    BEGIN
      SELECT * INTO STRICT copying FROM lapse.protected_tables
       WHERE relation IN (TG_RELID, pg_partition_root(TG_RELID)) AND namespace = TG_ARGV[0] COLLATE "C" ORDER BY relation <> TG_RELID LIMIT 1;
      selection := copying.selection || CASE WHEN copying.holds_through >= latest THEN ' AND ' || copying.filter ELSE '' END;
      IF TG_LEVEL = 'ROW' THEN
        EXECUTE selection INTO copy.namespace, copy.operation, copy.table_name, copy.record, copy.subjects, copy.content, copy.dependents
          USING TG_RELID, OLD.ctid, lower(TG_OP), copying.relations::oid[];
      ELSE
        EXECUTE 'INSERT INTO lapse.held_copies (namespace, operation, table_name, record, subjects, content, dependents) ' || selection
          USING TG_RELID, NULL::tid, lower(TG_OP), copying.relations::oid[];
      END IF;
    EXCEPTION WHEN OTHERS THEN
      copy.table_name := coalesce(pg_partition_root(TG_RELID), TG_RELID::regclass)::text;
      IF TG_LEVEL = 'ROW' THEN
        copy.content := lapse.texts_of(to_json(OLD));
      ELSE
        EXECUTE format(
          'INSERT INTO lapse.held_copies (namespace, operation, table_name, record, content)
           SELECT $1, $2, $3, $3, lapse.texts_of(to_json(t.*)) FROM %s t WHERE t.tableoid = $4',
          CASE WHEN has_table_privilege(TG_RELID, 'SELECT') THEN TG_RELID::regclass::text ELSE copy.table_name END)
          USING TG_ARGV[0], lower(TG_OP), copy.table_name, TG_RELID;
      END IF;
    END;
    -- Outside the block, which would otherwise take a subtransaction id for each row.
    IF copy.content IS NOT NULL THEN
      INSERT INTO lapse.held_copies (namespace, operation, table_name, record, subjects, content, dependents)
      VALUES (TG_ARGV[0], lower(TG_OP), copy.table_name, coalesce(copy.record, copy.table_name), copy.subjects, copy.content, coalesce(copy.dependents, '[]'));
    END IF;
  END IF;
  RETURN CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
END $$;
