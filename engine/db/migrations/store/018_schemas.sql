-- breaking
-- An older build would take a schema's part of a policy for one that has no version, and a minimum's schemas for a mistake.

-- A policy with `schemas` has a row as it was written, its template, whose schema is '*'. For each schema that it covers it has a
-- part, which has no versions of its own, and says which of the template's it follows. Any other policy's schema is ''.
ALTER TABLE lapse.policies
  ADD schema_name text COLLATE "C" NOT NULL DEFAULT '',
  ADD template_id integer REFERENCES lapse.policies,
  ADD template_version integer,
  ADD covered_at timestamptz,
  DROP CONSTRAINT policies_namespace_name_source_key;
CREATE UNIQUE INDEX policies_by_name ON lapse.policies (namespace, name, source, schema_name) WHERE template_id IS NULL;
CREATE UNIQUE INDEX policies_by_template ON lapse.policies (template_id, schema_name);

-- Every table that a minimum with `schemas` has been on. It keeps them through a rename.
CREATE TABLE lapse.minimum_tables (
  minimum_id integer NOT NULL REFERENCES lapse.minimums,
  relation oid NOT NULL,
  oid_epoch text NOT NULL,
  PRIMARY KEY (minimum_id, relation, oid_epoch)
);
