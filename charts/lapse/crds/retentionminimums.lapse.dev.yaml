# Generated from operator/kinds/ by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: retentionminimums.lapse.dev
spec:
  group: lapse.dev
  scope: Namespaced
  names:
    kind: RetentionMinimum
    plural: retentionminimums
    singular: retentionminimum
    shortNames:
      - rmin
    categories:
      - lapse
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Active
          type: string
          jsonPath: .status.conditions[?(@.type=="Active")].status
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Active")].reason
        - name: Kept
          type: integer
          jsonPath: .status.kept
        - name: Keeps
          type: string
          jsonPath: .status.keeps
        - name: Effective
          type: string
          jsonPath: .status.effectiveAt
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          description: Keeps records until an age, whatever a policy or an erasure says. It can be lengthened and never shortened.
          required:
            - spec
          properties:
            spec:
              type: object
              required:
                - reason
                - minAge
              description: What to keep, and for how long at least.
              x-kubernetes-validations:
                - rule: "[has(self.messages), has(self.external), has(self.table)].exists_one(set, set)"
                  message: needs exactly one of messages, external and table
                - rule: has(self.messages) == has(oldSelf.messages) && has(self.table) == has(oldSelf.table)
                  message: "a minimum is never moved: create another, and release this one"
                - rule: "!has(oldSelf.release) || has(self.release)"
                  message: "a release is final: create another minimum"
              properties:
                reason:
                  type: string
                  minLength: 1
                  maxLength: 2048
                  pattern: "[^\\s\\v\\p{Z}\\x{FEFF}]"
                  description: Why the records are kept, such as the law that says so.
                requestedBy:
                  type: string
                  minLength: 1
                  maxLength: 320
                  description: Who asked for the minimum.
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
                minAge:
                  description: Nothing that it covers is destroyed before this age. It can be lengthened, never shortened.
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
                messages:
                  type: object
                  description: Covers messages, from when they were sent. Write {} for all.
                  properties:
                    policies:
                      maxItems: 100
                      type: array
                      description: "The policies' names. Default: all."
                      items:
                        type: string
                        minLength: 1
                        maxLength: 253
                external:
                  type: object
                  description: Covers external ids, from when they were registered. Write {} for all.
                  properties:
                    policies:
                      maxItems: 100
                      type: array
                      description: "The policies' names. Default: all."
                      items:
                        type: string
                        minLength: 1
                        maxLength: 253
                table:
                  type: object
                  required:
                    - name
                    - clock
                  description: Covers the rows of a table. A row whose clock or condition is NULL is kept.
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
                release:
                  type: object
                  required:
                    - reason
                  description: Ends the minimum for good. What it alone kept past its deadline is then destroyed.
                  properties:
                    reason:
                      type: string
                      minLength: 1
                      maxLength: 2048
                      pattern: "[^\\s\\v\\p{Z}\\x{FEFF}]"
                      description: Why the minimum ends.
                    requestedBy:
                      type: string
                      minLength: 1
                      maxLength: 320
                      description: Who asked for the release.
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
                  description: "Active: every store enforces this generation. Ready: it is Active, or released. Stalled: it is not Ready,
                    and needs a person."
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
                effectiveAt:
                  type: string
                  description: From when this generation's records are kept.
                  format: date-time
                releasedAt:
                  type: string
                  description: When the minimum ended.
                  format: date-time
                keeps:
                  type: string
                  description: What is in force, in words.
                kept:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: Records that are younger than minAge. Estimated for a large table.
              default:
                observedGeneration: -1
