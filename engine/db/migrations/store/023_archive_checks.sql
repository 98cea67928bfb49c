-- Each folder that a policy has archived to. A restore or a failover can make the store forget files there.
CREATE TABLE lapse.archive_checks (
  policy_id integer NOT NULL REFERENCES lapse.policies,
  target text NOT NULL,
  -- The store's incarnation when the folder was last compared with its list, and when that was.
  incarnation text,
  checked_at timestamptz NOT NULL DEFAULT '-infinity',
  -- As for a bundle.
  attempt_at timestamptz NOT NULL DEFAULT '-infinity',
  attempts integer NOT NULL DEFAULT 0,
  failure text,
  failing_since timestamptz,
  PRIMARY KEY (policy_id, target)
);

INSERT INTO lapse.archive_checks (policy_id, target)
SELECT DISTINCT policy_id, spec #>> '{table,archive,target}' FROM lapse.policy_versions WHERE spec #> '{table,archive}' ? 'target';
