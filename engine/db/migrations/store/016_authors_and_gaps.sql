-- Who changed and who approved each version, as far as Lapse could know. The audit log has it too, but is trimmed.
ALTER TABLE lapse.policy_versions ADD authorship jsonb;

CREATE INDEX audit_gaps ON lapse.audit (id) WHERE kind = 'gap';
