-- breaking
-- An older build would not know whom a hold has pinned, and would destroy their rows.

-- The people whom a hold has found by an identifier that can change, such as an e-mail address: each by the key of their row.
CREATE TABLE lapse.hold_pins (
  hold_id integer NOT NULL REFERENCES lapse.holds ON DELETE CASCADE,
  namespace text COLLATE "C" NOT NULL,
  relation regclass NOT NULL,
  key text NOT NULL,
  PRIMARY KEY (hold_id, relation, key)
);
CREATE TRIGGER revise AFTER INSERT OR UPDATE OR DELETE ON lapse.hold_pins FOR EACH ROW EXECUTE FUNCTION lapse.revise();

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
