-- Who changed and who approved each version, as far as Lapse could know. The audit log has it too, but is trimmed.
ALTER TABLE lapse.policy_versions ADD authorship jsonb;

CREATE INDEX audit_gaps ON lapse.audit (id) WHERE kind = 'gap';

-- Nothing says when a condition came true, so such a row is late from when it was first blocked.
ALTER TABLE lapse.blocked_rows ADD first_at timestamptz NOT NULL DEFAULT now();
