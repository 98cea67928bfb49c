CREATE TABLE note (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  author text NOT NULL,
  body text NOT NULL
);

-- Registrations that Lapse has not yet confirmed. Each is an item of POST /v1/expiries.
CREATE TABLE expiry_outbox (
  position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  registration jsonb NOT NULL
);
