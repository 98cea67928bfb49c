-- breaking
-- An older build would end an archive's copies as undo copies, and its erasures would not reach the files.

-- A copy whose rows are on their way to an archive target.
ALTER TABLE lapse.undo_copies ADD archive text,
  -- When it stops waiting for others to share a file with.
  ADD gather_at timestamptz,
  -- The bundle that it was read back from. That bundle's files stay until this copy has gone.
  ADD replaces uuid;
CREATE INDEX undo_copies_to_gather ON lapse.undo_copies (gather_at) WHERE archive IS NOT NULL;
CREATE INDEX undo_copies_replacing ON lapse.undo_copies (replaces) WHERE replaces IS NOT NULL;

-- Files that were uploaded together: one for each table, and a manifest. Only a listed bundle's rows count as archived.
CREATE TABLE lapse.archive_bundles (
  id uuid PRIMARY KEY,
  serial bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
  policy_id integer NOT NULL REFERENCES lapse.policies,
  target text NOT NULL,
  state text NOT NULL CHECK (state IN ('uploading', 'listed', 'retired')),
  -- These three are those of its latest copy.
  sequence bigint NOT NULL,
  moved_at timestamptz NOT NULL,
  needed_until timestamptz NOT NULL,
  records integer NOT NULL,
  -- Each file's key, and once it is uploaded, its size and digest.
  files jsonb NOT NULL,
  -- Its tables and their subject columns, and keyed hashes of its ids and of the values in those columns.
  shape jsonb NOT NULL,
  keyring_id text NOT NULL,
  hashes integer[] NOT NULL,
  -- As for an undo copy.
  check_at timestamptz NOT NULL,
  left_of_erasures jsonb,
  retired_at timestamptz,
  -- Nobody works on it before this: it is leased, or its last attempt failed.
  attempt_at timestamptz NOT NULL,
  attempts integer NOT NULL,
  failure text,
  failing_since timestamptz
);
ALTER TABLE lapse.archive_bundles ALTER hashes SET STORAGE EXTERNAL;
CREATE INDEX archive_bundles_in_order ON lapse.archive_bundles (policy_id, sequence);
CREATE INDEX archive_bundles_to_check ON lapse.archive_bundles (check_at) WHERE state = 'listed';
CREATE INDEX archive_bundles_unlisted ON lapse.archive_bundles (attempt_at) WHERE state <> 'listed';
CREATE UNIQUE INDEX archive_bundles_one_upload ON lapse.archive_bundles (policy_id) WHERE state = 'uploading';
