-- breaking
-- An older build would not know of maps, or whom a hold has pinned, and would destroy their rows.

CREATE TABLE lapse.data_maps (
  namespace text COLLATE "C" PRIMARY KEY,
  name text COLLATE "C" NOT NULL,
  stamp uuid NOT NULL DEFAULT gen_random_uuid(),
  digest text NOT NULL,
  spec jsonb NOT NULL,
  -- Set if it was deleted under a hold. The row goes with the namespace's last hold.
  retired_at timestamptz
);
CREATE TRIGGER revise AFTER INSERT OR UPDATE OR DELETE ON lapse.data_maps FOR EACH ROW EXECUTE FUNCTION lapse.revise();

-- A map's tables are erased from the lowest rank up. An entry that waits for a lower rank is not due until infinity.
ALTER TABLE lapse.erasure_rows ADD rank integer;

-- The rows of other tables through which a listed row had its account.
ALTER TABLE lapse.erasure_rows ADD links jsonb;

-- The primary keys of an erasure's rows that other tables can refer to, until it ends.
CREATE TABLE lapse.erasure_keys (
  erasure_id integer NOT NULL,
  policy_id integer NOT NULL,
  key text NOT NULL,
  PRIMARY KEY (erasure_id, policy_id, key)
);

-- What the latest search for an erasure's rows found. It has counts, and no value of any row.
CREATE TABLE lapse.erasure_searches (
  erasure_id integer PRIMARY KEY,
  found jsonb NOT NULL,
  next_at timestamptz NOT NULL
);

-- Set while a request of the same name asks for other accounts.
ALTER TABLE lapse.erasures ADD is_contested boolean NOT NULL DEFAULT false;

ALTER TABLE lapse.erasures
  -- Its accounts, encrypted, for as long as the ledger has it. With them the sweep can tell that erased rows are back.
  ADD sealed text,
  -- Set if it was complete before a restore, or before it was reapplied.
  ADD first_completed_at timestamptz,
  -- It listed some row, whatever became of that.
  ADD had_rows boolean NOT NULL DEFAULT false,
  -- The erased rows that are back, counted by table.
  ADD reappeared jsonb;

-- A keyed hash of the key of each row that an erasure has taken, for as long as the ledger has that erasure.
CREATE TABLE lapse.erased_rows (
  erasure_id integer NOT NULL,
  policy_id integer NOT NULL,
  key_hash bytea NOT NULL,
  PRIMARY KEY (erasure_id, policy_id, key_hash)
);

-- For the triggers that `lapse protect` prints. It takes no lock that Lapse holds, and no fault of its own fails the write.
-- In doubt it copies: the verdict then destroys whatever no hold covers. It runs in the application's session, so it pins
-- the settings that Lapse's own sessions do. The selection is also given the new row, to tell whether it changes hands.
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
          USING TG_RELID, OLD.ctid, lower(TG_OP), copying.relations::oid[], CASE TG_OP WHEN 'UPDATE' THEN NEW ELSE OLD END;
      ELSE
        EXECUTE 'INSERT INTO lapse.held_copies (namespace, operation, table_name, record, subjects, content, dependents) ' || selection
          USING TG_RELID, NULL::tid, lower(TG_OP), copying.relations::oid[], OLD;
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
