# Generated from operator/kinds/ by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: erasurerequests.lapse.dev
spec:
  group: lapse.dev
  scope: Namespaced
  names:
    kind: ErasureRequest
    plural: erasurerequests
    singular: erasurerequest
    shortNames:
      - erasure
    categories:
      - lapse
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Reference
          type: string
          jsonPath: .spec.reference
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].reason
        - name: Complete
          type: string
          jsonPath: .status.conditions[?(@.type=="Complete")].status
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Complete")].reason
        - name: Erased
          type: integer
          jsonPath: .status.erased
        - name: Kept
          type: integer
          jsonPath: .status.kept
        - name: Remaining
          type: integer
          jsonPath: .status.remaining
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          description: Destroys an account's records before their age, under the policies that opt in.
          required:
            - spec
          properties:
            spec:
              type: object
              required:
                - reference
                - subjects
              description: Whom to erase.
              x-kubernetes-validations:
                - rule: "!has(oldSelf.withdraw) || has(self.withdraw)"
                  message: "a withdrawal is final: create another request"
              properties:
                reference:
                  type: string
                  minLength: 1
                  maxLength: 2048
                  pattern: "[^\\s\\v\\p{Z}\\x{FEFF}]"
                  description: Your name for the request, such as a ticket's number. It goes on the certificate.
                requestedBy:
                  type: string
                  minLength: 1
                  maxLength: 320
                  description: Who filed the request.
                subjects:
                  type: object
                  description: Whose records to erase. They cannot be changed later.
                  x-kubernetes-validations:
                    - rule: (has(self.accounts) && size(self.accounts) > 0) || (has(self.people) && size(self.people) > 0)
                      message: needs a person or an account
                  properties:
                    accounts:
                      maxItems: 1000
                      type: array
                      description: The accounts to erase.
                      items:
                        x-kubernetes-int-or-string: true
                        maxLength: 256
                        pattern: "[^\\s\\v\\p{Z}\\x{FEFF}]"
                        minimum: -9007199254740991
                        maximum: 9007199254740991
                    people:
                      description: 'People of the DataMap, each as { customer: "2" } or { email: anna@example.com }.'
                      maxItems: 1000
                      type: array
                      items:
                        type: object
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                          maxLength: 256
                          pattern: "[^\\s\\v\\p{Z}\\x{FEFF}]"
                          minimum: -9007199254740991
                          maximum: 9007199254740991
                        minProperties: 1
                        maxProperties: 1
                dryRun:
                  type: boolean
                  description: Counts in status what would go, and erases nothing.
                withdraw:
                  type: object
                  required:
                    - reason
                  description: Ends the request for good, before it is complete. What has gone stays gone.
                  properties:
                    reason:
                      type: string
                      minLength: 1
                      maxLength: 2048
                      pattern: "[^\\s\\v\\p{Z}\\x{FEFF}]"
                      description: Why the request is withdrawn.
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
                  description: "Ready: it has taken effect, or been counted as a dry run. Complete: nothing is left, and every purge is
                    acknowledged. Stalled: it is not Ready, and needs a person."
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
                digest:
                  type: string
                  description: The value of the lapse.dev/approve annotation that approves this request.
                wouldErase:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: "Under dryRun or AwaitingApproval: the records that it would reach."
                effectiveAt:
                  type: string
                  description: When it took effect. It reaches nothing that was made later.
                  format: date-time
                completedAt:
                  type: string
                  description: When the last record went.
                  format: date-time
                erased:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: Records that are gone or cleared, with their dependents.
                kept:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: Records that a legal obligation keeps. They go when it ends.
                remaining:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: Records that are still there, and that no obligation keeps.
                left:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: "The account's rows that stay: the map or a policy spares them, someone else shares them, or they are newer
                    than the request."
                nearMatches:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: Rows that have the account in another letter case, or inside a JSON object. They keep it open.
                unmapped:
                  type: array
                  description: Tables that have the person's rows, or may, and that nothing takes. They keep it open.
                  items:
                    type: string
                reappeared:
                  type: object
                  additionalProperties:
                    type: integer
                    minimum: -9007199254740991
                    maximum: 9007199254740991
                  description: Rows that it erased and that are back, by table.
                blockedBy:
                  type: object
                  additionalProperties:
                    type: integer
                    minimum: -9007199254740991
                    maximum: 9007199254740991
                  description: The remaining records that something blocks, by cause.
                reached:
                  type: array
                  description: The policies that had opted in when it took effect, as store/policy.
                  items:
                    type: string
                notReached:
                  type: array
                  description: Policies whose records have accounts, and that it does not reach.
                  items:
                    type: string
              default:
                observedGeneration: -1
