-- While a store is busy, the batches of all workers take turns. Losing this costs one rest, so it is not logged.
CREATE UNLOGGED TABLE lapse.pace (
  only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
  -- What the store was busy with when a batch last rested.
  signal text NOT NULL,
  rests_until timestamptz NOT NULL
);

-- A probe no longer ends after an hour, unless it says so itself.
UPDATE lapse.table_walks SET probe = NULL;
