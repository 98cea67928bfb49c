-- What batches have deleted or cleared since a table was vacuumed. They only insert here, so none waits for another.
CREATE TABLE lapse.dead_rows (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  policy_id integer NOT NULL,
  tables text[] NOT NULL,
  rows integer NOT NULL,
  is_erased boolean NOT NULL,
  xid bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint
);

CREATE TABLE lapse.vacuums (
  policy_id integer NOT NULL REFERENCES lapse.policies,
  table_name text NOT NULL,
  -- Those notes added up, with the latest transaction and when it was noted.
  rows bigint NOT NULL,
  is_erased boolean NOT NULL,
  xid bigint NOT NULL,
  noted_at timestamptz NOT NULL,
  -- Since when no snapshot needs those rows.
  removable_at timestamptz,
  attempt_at timestamptz NOT NULL DEFAULT now(),
  held_back_by text,
  vacuumed_at timestamptz,
  free_bytes bigint,
  PRIMARY KEY (policy_id, table_name)
);
