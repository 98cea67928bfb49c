-- Where a review was when it was asked for again. It goes on from here to its end, and only then begins anew from
-- `position`. A release that does not know this column begins anew at once.
ALTER TABLE lapse.reviews ADD interrupted_at jsonb;
