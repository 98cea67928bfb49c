# Generated from operator/kinds/ by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: retentionpolicies.lapse.dev
spec:
  group: lapse.dev
  scope: Namespaced
  names:
    kind: RetentionPolicy
    plural: retentionpolicies
    singular: retentionpolicy
    shortNames:
      - rp
    categories:
      - lapse
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Source
          type: string
          jsonPath: .status.source
        - name: Version
          type: integer
          jsonPath: .status.version
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].status
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].reason
        - name: OnTime
          type: string
          jsonPath: .status.conditions[?(@.type=="OnTime")].status
        - name: Due
          type: integer
          jsonPath: .status.due
        - name: Held
          type: integer
          jsonPath: .status.held
        - name: Lag
          type: number
          jsonPath: .status.lagSeconds
        - name: Blocked
          type: integer
          jsonPath: .status.blocked
          priority: 1
        - name: Next-Hour
          type: integer
          jsonPath: .status.forecast.nextHour
          priority: 1
        - name: Ages
          type: string
          jsonPath: .status.ages
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          description: "Says when the records of one source are destroyed: messages, external ids, or the rows of a table."
          required:
            - spec
          properties:
            spec:
              type: object
              description: What to expire, and when.
              x-kubernetes-validations:
                - rule: "[has(self.messages), has(self.external), has(self.table)].exists_one(set, set)"
                  message: needs exactly one of messages, external and table
                - rule: "!has(self.external) || (has(self.purge) && size(self.purge) > 0)"
                  message: an external policy needs a purge target, which does the deleting
                - rule: "!has(self.table) || !has(self.purge) || size(self.purge) == 0 || has(self.table.purgeId)"
                  message: "a table policy needs table.purgeId to have purge targets: its rows have no other id to send"
                - rule: has(self.messages) == has(oldSelf.messages) && has(self.table) == has(oldSelf.table)
                  message: "a policy's source cannot change: create another policy"
              properties:
                purpose:
                  type: string
                  maxLength: 1024
                  description: What the data is for. It is shown in the schedule.
                legalBasis:
                  type: string
                  maxLength: 1024
                  description: The law or contract behind this period. It is shown in the schedule.
                owner:
                  type: string
                  maxLength: 1024
                  description: The team or person who answers for the data. It is shown in the schedule.
                messages:
                  description: Governs messages sent through Lapse's API.
                  type: object
                  required:
                    - maxAge
                  x-kubernetes-validations:
                    - rule: "!has(self.timer) || (has(self.timer.min) ? [self.timer.min.findAll('[0-9]{1,9}')].map(n,
                        [self.timer.min.lowerAscii().findAll('[ywdhms]')].map(u, [0, 1, 2, 3, 4, 5].map(i, i < size(n)
                        && i < size(u), u[i] == 'y' ? (int(n[i]) * 1461 + 3) / 4 * 86400 : int(n[i]) * {'w': 604800,
                        'd': 86400, 'h': 3600, 'm': 60, 's': 1}[u[i]]).sum())[0])[0] : 1) <= (has(self.timer.max) ?
                        [self.timer.max.findAll('[0-9]{1,9}')].map(n,
                        [self.timer.max.lowerAscii().findAll('[ywdhms]')].map(u, [0, 1, 2, 3, 4, 5].map(i, i < size(n)
                        && i < size(u), u[i] == 'y' ? (int(n[i]) * 1461 + 3) / 4 * 86400 : int(n[i]) * {'w': 604800,
                        'd': 86400, 'h': 3600, 'm': 60, 's': 1}[u[i]]).sum())[0])[0] :
                        [self.maxAge.findAll('[0-9]{1,9}')].map(n, [self.maxAge.lowerAscii().findAll('[ywdhms]')].map(u,
                        [0, 1, 2, 3, 4, 5].map(i, i < size(n) && i < size(u), u[i] == 'y' ? (int(n[i]) * 1461 + 3) / 4 *
                        86400 : int(n[i]) * {'w': 604800, 'd': 86400, 'h': 3600, 'm': 60, 's': 1}[u[i]]).sum())[0])[0])"
                      message: timer.min must not be above timer.max, which defaults to maxAge
                  properties:
                    maxAge:
                      description: A message is gone this long after sending, opened or not, unless saved. From 1s to 10y.
                      x-kubernetes-int-or-string: true
                      maxLength: 64
                      x-kubernetes-validations:
                        - rule: type(self) == string && self.matches('^([0-9]{1,9}[ywdhmsYWDHS]){1,6}$')
                          message: write whole numbers with s, m (minutes), h, d, w or y, such as "90s" or "1h30m"; for 6 months write "180d"
                        - rule: "type(self) != string || [[self.findAll('[0-9]{1,9}')].map(n, [self.lowerAscii().findAll('[ywdhms]')].map(u, [0,
                            1, 2, 3, 4, 5].map(i, i < size(n) && i < size(u), u[i] == 'y' ? (int(n[i]) * 1461 + 3) / 4 *
                            86400 : int(n[i]) * {'w': 604800, 'd': 86400, 'h': 3600, 'm': 60, 's':
                            1}[u[i]]).sum())[0])[0]].all(seconds, seconds >= 1 && seconds <= 315619200)"
                          message: must be from 1s to 10y
                    groupMaxAge:
                      description: "The age for group conversations. Default: maxAge."
                      x-kubernetes-int-or-string: true
                      maxLength: 64
                      x-kubernetes-validations:
                        - rule: type(self) == string && self.matches('^([0-9]{1,9}[ywdhmsYWDHS]){1,6}$')
                          message: write whole numbers with s, m (minutes), h, d, w or y, such as "90s" or "1h30m"; for 6 months write "180d"
                        - rule: "type(self) != string || [[self.findAll('[0-9]{1,9}')].map(n, [self.lowerAscii().findAll('[ywdhms]')].map(u, [0,
                            1, 2, 3, 4, 5].map(i, i < size(n) && i < size(u), u[i] == 'y' ? (int(n[i]) * 1461 + 3) / 4 *
                            86400 : int(n[i]) * {'w': 604800, 'd': 86400, 'h': 3600, 'm': 60, 's':
                            1}[u[i]]).sum())[0])[0]].all(seconds, seconds >= 1 && seconds <= 315619200)"
                          message: must be from 1s to 10y
                    storyMaxAge:
                      description: "The age for stories. Default: the shorter of 24h and maxAge."
                      x-kubernetes-int-or-string: true
                      maxLength: 64
                      x-kubernetes-validations:
                        - rule: type(self) == string && self.matches('^([0-9]{1,9}[ywdhmsYWDHS]){1,6}$')
                          message: write whole numbers with s, m (minutes), h, d, w or y, such as "90s" or "1h30m"; for 6 months write "180d"
                        - rule: "type(self) != string || [[self.findAll('[0-9]{1,9}')].map(n, [self.lowerAscii().findAll('[ywdhms]')].map(u, [0,
                            1, 2, 3, 4, 5].map(i, i < size(n) && i < size(u), u[i] == 'y' ? (int(n[i]) * 1461 + 3) / 4 *
                            86400 : int(n[i]) * {'w': 604800, 'd': 86400, 'h': 3600, 'm': 60, 's':
                            1}[u[i]]).sum())[0])[0]].all(seconds, seconds >= 1 && seconds <= 315619200)"
                          message: must be from 1s to 10y
                    afterAllViewed:
                      description: "Gone this long after the last recipient's first open. Default: unset."
                      x-kubernetes-int-or-string: true
                      maxLength: 64
                      x-kubernetes-validations:
                        - rule: type(self) == string && self.matches('^([0-9]{1,9}[ywdhmsYWDHS]){1,6}$')
                          message: write whole numbers with s, m (minutes), h, d, w or y, such as "90s" or "1h30m"; for 6 months write "180d"
                        - rule: "type(self) != string || [[self.findAll('[0-9]{1,9}')].map(n, [self.lowerAscii().findAll('[ywdhms]')].map(u, [0,
                            1, 2, 3, 4, 5].map(i, i < size(n) && i < size(u), u[i] == 'y' ? (int(n[i]) * 1461 + 3) / 4 *
                            86400 : int(n[i]) * {'w': 604800, 'd': 86400, 'h': 3600, 'm': 60, 's':
                            1}[u[i]]).sum())[0])[0]].all(seconds, seconds >= 0 && seconds <= 31557600000)"
                          message: must be from 0s to 1000y
                    timer:
                      type: object
                      description: Bounds on a sender's ttlSeconds.
                      properties:
                        min:
                          description: "The shortest ttlSeconds a sender may set. Default: 1s."
                          x-kubernetes-int-or-string: true
                          maxLength: 64
                          x-kubernetes-validations:
                            - rule: type(self) == string && self.matches('^([0-9]{1,9}[ywdhmsYWDHS]){1,6}$')
                              message: write whole numbers with s, m (minutes), h, d, w or y, such as "90s" or "1h30m"; for 6 months write "180d"
                            - rule: "type(self) != string || [[self.findAll('[0-9]{1,9}')].map(n, [self.lowerAscii().findAll('[ywdhms]')].map(u, [0,
                                1, 2, 3, 4, 5].map(i, i < size(n) && i < size(u), u[i] == 'y' ? (int(n[i]) * 1461 + 3) /
                                4 * 86400 : int(n[i]) * {'w': 604800, 'd': 86400, 'h': 3600, 'm': 60, 's':
                                1}[u[i]]).sum())[0])[0]].all(seconds, seconds >= 0 && seconds <= 31557600000)"
                              message: must be from 0s to 1000y
                        max:
                          description: "The longest ttlSeconds a sender may set. Default: maxAge."
                          x-kubernetes-int-or-string: true
                          maxLength: 64
                          x-kubernetes-validations:
                            - rule: type(self) == string && self.matches('^([0-9]{1,9}[ywdhmsYWDHS]){1,6}$')
                              message: write whole numbers with s, m (minutes), h, d, w or y, such as "90s" or "1h30m"; for 6 months write "180d"
                            - rule: "type(self) != string || [[self.findAll('[0-9]{1,9}')].map(n, [self.lowerAscii().findAll('[ywdhms]')].map(u, [0,
                                1, 2, 3, 4, 5].map(i, i < size(n) && i < size(u), u[i] == 'y' ? (int(n[i]) * 1461 + 3) /
                                4 * 86400 : int(n[i]) * {'w': 604800, 'd': 86400, 'h': 3600, 'm': 60, 's':
                                1}[u[i]]).sum())[0])[0]].all(seconds, seconds >= 0 && seconds <= 31557600000)"
                              message: must be from 0s to 1000y
                    replays:
                      type: integer
                      minimum: 0
                      maximum: 1000
                      description: "Further opens after the first. Default: unlimited."
                    saving:
                      type: boolean
                      description: "Whether participants may save a message. Default: false."
                    fetchGrace:
                      description: "How long an open that ended a message can be retried. Default: 30s."
                      x-kubernetes-int-or-string: true
                      maxLength: 64
                      x-kubernetes-validations:
                        - rule: type(self) == string && self.matches('^([0-9]{1,9}[ywdhmsYWDHS]){1,6}$')
                          message: write whole numbers with s, m (minutes), h, d, w or y, such as "90s" or "1h30m"; for 6 months write "180d"
                        - rule: "type(self) != string || [[self.findAll('[0-9]{1,9}')].map(n, [self.lowerAscii().findAll('[ywdhms]')].map(u, [0,
                            1, 2, 3, 4, 5].map(i, i < size(n) && i < size(u), u[i] == 'y' ? (int(n[i]) * 1461 + 3) / 4 *
                            86400 : int(n[i]) * {'w': 604800, 'd': 86400, 'h': 3600, 'm': 60, 's':
                            1}[u[i]]).sum())[0])[0]].all(seconds, seconds >= 0 && seconds <= 31557600000)"
                          message: must be from 0s to 1000y
                external:
                  type: object
                  required:
                    - maxAge
                  description: Governs ids of content kept elsewhere, registered through /v1/expiries.
                  properties:
                    maxAge:
                      description: A registered id is purged this long after it was registered, at the latest.
                      x-kubernetes-int-or-string: true
                      maxLength: 64
                      x-kubernetes-validations:
                        - rule: type(self) == string && self.matches('^([0-9]{1,9}[ywdhmsYWDHS]){1,6}$')
                          message: write whole numbers with s, m (minutes), h, d, w or y, such as "90s" or "1h30m"; for 6 months write "180d"
                        - rule: "type(self) != string || [[self.findAll('[0-9]{1,9}')].map(n, [self.lowerAscii().findAll('[ywdhms]')].map(u, [0,
                            1, 2, 3, 4, 5].map(i, i < size(n) && i < size(u), u[i] == 'y' ? (int(n[i]) * 1461 + 3) / 4 *
                            86400 : int(n[i]) * {'w': 604800, 'd': 86400, 'h': 3600, 'm': 60, 's':
                            1}[u[i]]).sum())[0])[0]].all(seconds, seconds >= 0 && seconds <= 31557600000)"
                          message: must be from 0s to 1000y
                table:
                  description: Governs the rows of a Postgres table that you already have.
                  type: object
                  required:
                    - name
                  properties:
                    store:
                      type: string
                      minLength: 1
                      maxLength: 63
                      description: "The installation's name for the database. Default: default."
                    name:
                      type: string
                      minLength: 1
                      maxLength: 260
                      description: 'The table, as SQL spells it: public.invoice, or sales."Order Lines".'
                    schemas:
                      type: object
                      required:
                        - like
                      description: Means the table of that name in every schema that matches. Write the name with no schema.
                      properties:
                        like:
                          type: string
                          minLength: 1
                          maxLength: 256
                          description: A LIKE pattern, such as 'tenant\_%'. A bare _ stands for any one character.
                    clock:
                      type: object
                      description: Where a row's age comes from.
                      oneOf:
                        - required:
                            - column
                        - required:
                            - expression
                      properties:
                        column:
                          type: string
                          minLength: 1
                          maxLength: 128
                          description: The column that a row's age counts from. It may be a UUID of version 7.
                        expression:
                          type: string
                          minLength: 1
                          maxLength: 4096
                          description: Or a SQL expression, such as coalesce(used_at, created_at).
                        timeZone:
                          type: string
                          minLength: 1
                          maxLength: 64
                          description: The zone of a timestamp or date clock, such as UTC.
                        unit:
                          type: string
                          enum:
                            - s
                            - ms
                            - us
                          description: The unit of an integer clock, counted from 1970.
                        epoch:
                          description: "For an integer clock: when it was zero, if that was not 1970."
                          format: date-time
                          type: string
                          maxLength: 64
                        shift:
                          type: integer
                          minimum: 1
                          maximum: 62
                          description: "For an id such as a Snowflake: how many bits lie below its time."
                    where:
                      maxItems: 16
                      type: array
                      description: Only rows that pass every test are meant.
                      items:
                        type: object
                        required:
                          - column
                          - operator
                        description: One test of a column. In and NotIn need values, and IsNull and IsNotNull take none.
                        oneOf:
                          - properties:
                              operator:
                                enum:
                                  - In
                                  - NotIn
                            required:
                              - values
                          - properties:
                              operator:
                                enum:
                                  - IsNull
                                  - IsNotNull
                              values:
                                maxItems: 0
                        properties:
                          column:
                            type: string
                            minLength: 1
                            maxLength: 128
                            description: The column to test.
                          operator:
                            type: string
                            enum:
                              - In
                              - NotIn
                              - IsNull
                              - IsNotNull
                            description: The test. A NULL is neither In nor NotIn.
                          values:
                            minItems: 1
                            maxItems: 1000
                            type: array
                            description: Values of the column's type.
                            items:
                              x-kubernetes-preserve-unknown-fields: true
                              maxLength: 256
                              minimum: -9007199254740991
                              maximum: 9007199254740991
                    condition:
                      type: string
                      minLength: 1
                      maxLength: 4096
                      description: A boolean SQL expression that a row must also pass.
                    maxAge:
                      description: A row goes this long after its clock. Write 0s for an expires_at column.
                      x-kubernetes-int-or-string: true
                      maxLength: 64
                      x-kubernetes-validations:
                        - rule: type(self) == string && self.matches('^([0-9]{1,9}[ywdhmsYWDHS]){1,6}$')
                          message: write whole numbers with s, m (minutes), h, d, w or y, such as "90s" or "1h30m"; for 6 months write "180d"
                        - rule: "type(self) != string || [[self.findAll('[0-9]{1,9}')].map(n, [self.lowerAscii().findAll('[ywdhms]')].map(u, [0,
                            1, 2, 3, 4, 5].map(i, i < size(n) && i < size(u), u[i] == 'y' ? (int(n[i]) * 1461 + 3) / 4 *
                            86400 : int(n[i]) * {'w': 604800, 'd': 86400, 'h': 3600, 'm': 60, 's':
                            1}[u[i]]).sum())[0])[0]].all(seconds, seconds >= 0 && seconds <= 31557600000)"
                          message: must be from 0s to 1000y
                    scanEvery:
                      description: "Where no index serves the clock: how often to read the whole table."
                      x-kubernetes-int-or-string: true
                      maxLength: 64
                      x-kubernetes-validations:
                        - rule: type(self) == string && self.matches('^([0-9]{1,9}[ywdhmsYWDHS]){1,6}$')
                          message: write whole numbers with s, m (minutes), h, d, w or y, such as "90s" or "1h30m"; for 6 months write "180d"
                        - rule: "type(self) != string || [[self.findAll('[0-9]{1,9}')].map(n, [self.lowerAscii().findAll('[ywdhms]')].map(u, [0,
                            1, 2, 3, 4, 5].map(i, i < size(n) && i < size(u), u[i] == 'y' ? (int(n[i]) * 1461 + 3) / 4 *
                            86400 : int(n[i]) * {'w': 604800, 'd': 86400, 'h': 3600, 'm': 60, 's':
                            1}[u[i]]).sum())[0])[0]].all(seconds, seconds >= 1 && seconds <= 31557600000)"
                          message: must be from 1s to 1000y
                    clear:
                      type: object
                      additionalProperties:
                        x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                      description: Sets these columns, and keeps the row. Each gets a constant, {} for null, or { expression } over the row's
                        primary key.
                      nullable: true
                    stamp:
                      description: Columns to set to the time of clearing. Alone, with a condition that it makes false, it is a soft delete.
                      maxItems: 16
                      type: array
                      items:
                        type: string
                        minLength: 1
                        maxLength: 128
                    dropPartitions:
                      type: boolean
                      description: Drops a range partition on the clock whole, once all of it is due.
                    purgeId:
                      type: string
                      minLength: 1
                      maxLength: 128
                      description: The column whose value the purge targets get as {id}.
                    during:
                      type: object
                      required:
                        - from
                        - until
                        - timeZone
                      description: The hours outside which nothing is destroyed.
                      properties:
                        from:
                          description: When destroying may begin, such as "01:00".
                          type: string
                          maxLength: 5
                          pattern: ^(([01]?\d|2[0-3]):[0-5]\d|24:00)$
                        until:
                          description: When it stops. A time at or before `from` is on the next day.
                          type: string
                          maxLength: 5
                          pattern: ^(([01]?\d|2[0-3]):[0-5]\d|24:00)$
                        timeZone:
                          type: string
                          maxLength: 64
                          description: The zone of those times, such as Europe/Berlin.
                        days:
                          minItems: 1
                          maxItems: 7
                          type: array
                          description: "The days on which the hours begin. Default: every day."
                          items:
                            type: string
                            maxLength: 9
                    undoFor:
                      description: Keeps a sealed copy of what goes for this long, for `lapse restore`.
                      x-kubernetes-int-or-string: true
                      maxLength: 64
                      x-kubernetes-validations:
                        - rule: type(self) == string && self.matches('^([0-9]{1,9}[ywdhmsYWDHS]){1,6}$')
                          message: write whole numbers with s, m (minutes), h, d, w or y, such as "90s" or "1h30m"; for 6 months write "180d"
                        - rule: "type(self) != string || [[self.findAll('[0-9]{1,9}')].map(n, [self.lowerAscii().findAll('[ywdhms]')].map(u, [0,
                            1, 2, 3, 4, 5].map(i, i < size(n) && i < size(u), u[i] == 'y' ? (int(n[i]) * 1461 + 3) / 4 *
                            86400 : int(n[i]) * {'w': 604800, 'd': 86400, 'h': 3600, 'm': 60, 's':
                            1}[u[i]]).sum())[0])[0]].all(seconds, seconds >= 1 && seconds <= 31557600000)"
                          message: must be from 1s to 1000y
                    archive:
                      type: object
                      description: Moves rows to an archive as it deletes them. An erasure archives nothing.
                      oneOf:
                        - required:
                            - table
                        - required:
                            - target
                      properties:
                        table:
                          type: string
                          minLength: 1
                          maxLength: 260
                          description: The table that rows are inserted into, by column name.
                        dependents:
                          type: object
                          additionalProperties:
                            type: string
                            minLength: 1
                            maxLength: 260
                          description: "With table: each table in cascade and children, and its own archive table."
                        target:
                          type: string
                          minLength: 1
                          maxLength: 40
                          description: Or one of the installation's archiveTargets.
                        keepFor:
                          description: "With target: how long a row stays in the archive."
                          x-kubernetes-int-or-string: true
                          maxLength: 64
                          x-kubernetes-validations:
                            - rule: type(self) == string && self.matches('^([0-9]{1,9}[ywdhmsYWDHS]){1,6}$')
                              message: write whole numbers with s, m (minutes), h, d, w or y, such as "90s" or "1h30m"; for 6 months write "180d"
                            - rule: "type(self) != string || [[self.findAll('[0-9]{1,9}')].map(n, [self.lowerAscii().findAll('[ywdhms]')].map(u, [0,
                                1, 2, 3, 4, 5].map(i, i < size(n) && i < size(u), u[i] == 'y' ? (int(n[i]) * 1461 + 3) /
                                4 * 86400 : int(n[i]) * {'w': 604800, 'd': 86400, 'h': 3600, 'm': 60, 's':
                                1}[u[i]]).sum())[0])[0]].all(seconds, seconds >= 1 && seconds <= 31557600000)"
                              message: must be from 1s to 1000y
                    subjects:
                      type: object
                      description: The columns through which holds reach this table. Write {} if there are none. Leave it out if the DataMap
                        has the table.
                      properties:
                        accounts:
                          description: Columns matched against a hold's or an erasure's accounts.
                          maxItems: 16
                          type: array
                          items:
                            type: string
                            minLength: 1
                            maxLength: 128
                        conversations:
                          description: Columns matched against a hold's conversations.
                          maxItems: 16
                          type: array
                          items:
                            type: string
                            minLength: 1
                            maxLength: 128
                        records:
                          description: Columns matched against a hold's records.
                          maxItems: 16
                          type: array
                          items:
                            type: string
                            minLength: 1
                            maxLength: 128
                    cascade:
                      maxItems: 32
                      type: array
                      description: Tables whose referring rows go with their parent, or lose the reference where the key is SET NULL.
                      items:
                        type: string
                        minLength: 1
                        maxLength: 260
                    setNull:
                      maxItems: 32
                      type: array
                      description: Tables whose SET NULL and SET DEFAULT keys may act. No row of theirs is deleted.
                      items:
                        type: string
                        minLength: 1
                        maxLength: 260
                    children:
                      maxItems: 32
                      type: array
                      description: As cascade, for tables that have no foreign key.
                      items:
                        type: object
                        required:
                          - table
                        properties:
                          table:
                            type: string
                            minLength: 1
                            maxLength: 260
                            description: A table whose rows belong to the policy's rows.
                          "on":
                            type: object
                            additionalProperties:
                              type: string
                              minLength: 1
                              maxLength: 128
                            description: Each of its columns, and the column of the policy's table that it equals.
                          "true":
                            type: object
                            additionalProperties:
                              type: string
                              minLength: 1
                              maxLength: 128
                            description: "The same: kubectl reads an unquoted `on` as this."
                    maxRowsPerSecond:
                      type: integer
                      minimum: 1
                      maximum: 9007199254740991
                      description: "A cap on the deletion rate, shared by all workers. Default: as fast as the database can spare."
                purge:
                  maxItems: 16
                  type: array
                  description: "Other copies to remove: names from the installation's purgeTargets."
                  items:
                    type: string
                    minLength: 1
                    maxLength: 63
                suspend:
                  type: boolean
                  description: Stops destroying. Messages are still hidden on time.
                dryRun:
                  type: boolean
                  description: Counts in status what this spec would destroy, and does not put it in force.
                erasure:
                  type: boolean
                  description: Lets an ErasureRequest take an account's records before their age.
                guard:
                  type: object
                  description: How much a change may make due within an hour before it needs approval.
                  properties:
                    maxRecords:
                      type: integer
                      minimum: 0
                      maximum: 9007199254740991
                      description: "The most records a change may make due. Default: 10000."
                    maxPercent:
                      type: number
                      minimum: 0
                      maximum: 100
                      description: "The largest share of the source a change may make due, once above 100 records. Default: 25."
                    maxPerHour:
                      type: integer
                      minimum: 1
                      maximum: 9007199254740991
                      description: The most records destroyed in an hour, in each store. Past it the policy stops until it is resumed.
            status:
              type: object
              description: What the operator last saw.
              properties:
                observedGeneration:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: The generation that this status speaks of. At first it is -1.
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys:
                    - type
                  description: "Ready: in force in every store it concerns, or counted as a dry run. OnTime: lag is within the objective.
                    Stalled: it is not Ready, and needs a person."
                  items:
                    type: object
                    required:
                      - type
                      - status
                      - reason
                      - message
                      - lastTransitionTime
                    properties:
                      type:
                        type: string
                        maxLength: 64
                        description: What the condition is about.
                      status:
                        type: string
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                        description: Whether it holds.
                      reason:
                        type: string
                        maxLength: 128
                        description: Why, in one word.
                      message:
                        type: string
                        description: Why, for people, with the way out.
                      observedGeneration:
                        type: integer
                        minimum: -9007199254740991
                        maximum: 9007199254740991
                        description: The generation that it speaks of.
                      lastTransitionTime:
                        type: string
                        description: When the status last changed.
                        format: date-time
                source:
                  type: string
                  description: messages, external or table.
                version:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: The version in force. Versions only rise.
                ages:
                  type: string
                  description: The ages of the version in force, in words.
                schemas:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: "With `schemas`: how many it covers."
                schemasLeftOut:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: How many more it matches, that do not fit or wait for approval.
                digest:
                  type: string
                  description: The value of the lapse.dev/approve annotation that approves this spec.
                wouldDestroy:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: "Under dryRun or AwaitingApproval: records this spec would make due within an hour."
                wouldDestroyByTable:
                  type: object
                  additionalProperties:
                    type: integer
                    minimum: -9007199254740991
                    maximum: 9007199254740991
                  description: The same for each table of a table policy.
                warnings:
                  type: array
                  description: What the policy does, or leaves behind, that you may not expect.
                  items:
                    type: string
                due:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: Records that are destroyable and not yet destroyed. Absent while they cannot be counted.
                held:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: Records past their deadline that a hold preserves.
                retained:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: Rows past their deadline that a RetentionMinimum keeps.
                blocked:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: Rows that a constraint, a trigger or a held dependent protects.
                blockedBy:
                  type: object
                  additionalProperties:
                    type: integer
                    minimum: -9007199254740991
                    maximum: 9007199254740991
                  description: Blocked rows by cause.
                lagSeconds:
                  type: number
                  description: How long the oldest record that should have gone has waited.
                forecast:
                  type: object
                  required:
                    - nextHour
                    - nextDay
                  description: Deletes to come.
                  properties:
                    nextHour:
                      type: integer
                      minimum: -9007199254740991
                      maximum: 9007199254740991
                      description: Records that fall due within an hour.
                    nextDay:
                      type: integer
                      minimum: -9007199254740991
                      maximum: 9007199254740991
                      description: Records that fall due within a day. Estimated for large sources.
              default:
                observedGeneration: -1
