-- breaking
-- An older build cannot read the policies of archive tables, and would delete rows there that a hold or a minimum keeps.

-- Records that were moved to an archive. They are not among `records`, and their lags are in the sum.
ALTER TABLE lapse.daily_totals ADD moved bigint NOT NULL DEFAULT 0;
