# Generated from operator/kinds/ by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: datamaps.lapse.dev
spec:
  group: lapse.dev
  scope: Namespaced
  names:
    kind: DataMap
    plural: datamaps
    singular: datamap
    shortNames:
      - dmap
    categories:
      - lapse
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].status
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].reason
        - name: Complete
          type: string
          jsonPath: .status.conditions[?(@.type=="Complete")].status
        - name: Maps
          type: string
          jsonPath: .status.maps
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          description: Says where each person's rows are, so that holds, erasures and exports reach them all.
          required:
            - spec
          properties:
            spec:
              type: object
              required:
                - tables
              description: Who the people are, and which rows are whose.
              properties:
                store:
                  type: string
                  minLength: 1
                  maxLength: 63
                  description: "The installation's name for the database. Default: default."
                people:
                  type: object
                  additionalProperties:
                    type: object
                    required:
                      - table
                    properties:
                      table:
                        type: string
                        minLength: 1
                        maxLength: 260
                        description: The table with a row for each such person. One is known by its primary key.
                      identifiers:
                        type: object
                        additionalProperties:
                          type: string
                          minLength: 1
                          maxLength: 128
                        description: Other names for such a person, each with its column. `account` is what messages and external ids use.
                  description: The kinds of person, by name.
                  maxProperties: 32
                tables:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      belongsTo:
                        maxItems: 16
                        type: array
                        description: What makes a row someone's. Other foreign keys do not.
                        items:
                          type: object
                          properties:
                            column:
                              x-kubernetes-preserve-unknown-fields: true
                              description: Its column, or the columns of a key. Alone, it follows their foreign key.
                            references:
                              x-kubernetes-preserve-unknown-fields: true
                              description: "What the column refers to, where there is no foreign key: public.customer.id."
                            identifier:
                              description: The identifier that the column has, such as email.
                              type: string
                              maxLength: 63
                              pattern: ^[A-Za-z][\w-]*$
                            path:
                              type: string
                              minLength: 1
                              maxLength: 256
                              description: "In a JSON column: the keys that lead to the value, such as user.id."
                            referencedBy:
                              x-kubernetes-preserve-unknown-fields: true
                              description: "In place of column: another table's column that refers to this one."
                      erase:
                        x-kubernetes-preserve-unknown-fields: true
                        description: "What an erasure does to a person's rows: delete, { clear, stamp } as in a policy, or { keep: REASON }."
                      personal:
                        type: boolean
                        description: With false, no row is anyone's.
                  description: Each table, as SQL spells it.
                  maxProperties: 1000
                guard:
                  type: object
                  description: How much of one table an erasure may take before it needs approval.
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
                  description: "Ready: its store has this generation, and it fits the tables. Complete: no table that looks personal is
                    left out. Stalled: it is not Ready, and needs a person."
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
                maps:
                  type: string
                  description: What is in force, in words.
                unmapped:
                  type: array
                  description: Tables that look personal, and that nothing covers. They keep every erasure open. At most 50.
                  items:
                    type: string
                warnings:
                  type: array
                  description: What will make an erasure slow, or block it.
                  items:
                    type: string
              default:
                observedGeneration: -1
