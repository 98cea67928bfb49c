# Generated from operator/kinds/ by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: legalholds.lapse.dev
spec:
  group: lapse.dev
  scope: Namespaced
  names:
    kind: LegalHold
    plural: legalholds
    singular: legalhold
    shortNames:
      - hold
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
        - name: Complete
          type: string
          jsonPath: .status.conditions[?(@.type=="Complete")].status
        - name: Protected
          type: string
          jsonPath: .status.conditions[?(@.type=="Protected")].status
          priority: 1
        - name: Preserved
          type: integer
          jsonPath: .status.preserved
        - name: Effective
          type: string
          jsonPath: .status.effectiveAt
        - name: Released
          type: string
          jsonPath: .status.releasedAt
          priority: 1
        - name: Requested-By
          type: string
          jsonPath: .spec.requestedBy
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          description: Preserves records past their deadline until it is released. It can be widened and never narrowed.
          required:
            - spec
          properties:
            spec:
              type: object
              required:
                - reason
                - subjects
              description: What to preserve, and why.
              x-kubernetes-validations:
                - rule: "!(has(self.window) && has(self.window.from)) || ((has(oldSelf.window) && has(oldSelf.window.from)) &&
                    timestamp(size(self.window.from) == 10 ? self.window.from + 'T00:00:00+14:00' :
                    self.window.from.upperAscii()) <= timestamp(size(oldSelf.window.from) == 10 ? oldSelf.window.from +
                    'T00:00:00+14:00' : oldSelf.window.from.upperAscii()))"
                  message: "a hold is never narrowed: window.from can only move earlier or be removed"
                - rule: "!(has(self.window) && has(self.window.until)) || ((has(oldSelf.window) && has(oldSelf.window.until)) &&
                    timestamp(size(self.window.until) == 10 ? self.window.until + 'T23:59:59.999-12:00' :
                    self.window.until.upperAscii()) >= timestamp(size(oldSelf.window.until) == 10 ? oldSelf.window.until
                    + 'T23:59:59.999-12:00' : oldSelf.window.until.upperAscii()))"
                  message: "a hold is never narrowed: window.until can only move later or be removed"
                - rule: "!has(oldSelf.release) || (has(self.release) && self.subjects == oldSelf.subjects)"
                  message: "a release is final: create another hold"
              properties:
                reason:
                  type: string
                  minLength: 1
                  maxLength: 2048
                  pattern: "[^\\s\\v\\p{Z}\\x{FEFF}]"
                  description: Why the records are held, such as the order's number.
                requestedBy:
                  type: string
                  minLength: 1
                  maxLength: 320
                  description: Who asked for the hold.
                subjects:
                  type: object
                  description: Any match holds a record. Subjects can be added and never removed.
                  x-kubernetes-validations:
                    - rule: (has(self.all) && self.all) || (has(self.accounts) && size(self.accounts) > 0) || (has(self.conversations) &&
                        size(self.conversations) > 0) || (has(self.records) && size(self.records) > 0) ||
                        (has(self.people) && size(self.people) > 0)
                      message: "needs a person, an account, a conversation, a record, or all: true"
                    - rule: "!has(oldSelf.all) || !oldSelf.all || (has(self.all) && self.all)"
                      message: "a hold is never narrowed: keep all: true, or create another hold and release this one"
                    - rule: "(has(self.all) && self.all) || !has(oldSelf.accounts) || size(oldSelf.accounts) == 0 || (has(self.accounts) &&
                        (self.accounts == oldSelf.accounts || (size(oldSelf.accounts) <= 900 && size(oldSelf.accounts) *
                        size(self.accounts) <= 810000 ?
                        [0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29].all(a,
                        [0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29].all(b, a * 30
                        + b >= size(oldSelf.accounts) || oldSelf.accounts[a * 30 + b] in self.accounts)) :
                        size(self.accounts) >= size(oldSelf.accounts))))"
                      message: "a hold is never narrowed: keep each of its accounts as it was written, or create another hold and release this
                        one"
                    - rule: "(has(self.all) && self.all) || !has(oldSelf.conversations) || size(oldSelf.conversations) == 0 ||
                        (has(self.conversations) && (self.conversations == oldSelf.conversations ||
                        (size(oldSelf.conversations) <= 900 && size(oldSelf.conversations) * size(self.conversations) <=
                        810000 ?
                        [0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29].all(a,
                        [0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29].all(b, a * 30
                        + b >= size(oldSelf.conversations) || oldSelf.conversations[a * 30 + b] in self.conversations))
                        : size(self.conversations) >= size(oldSelf.conversations))))"
                      message: "a hold is never narrowed: keep each of its conversations as it was written, or create another hold and release
                        this one"
                    - rule: "(has(self.all) && self.all) || !has(oldSelf.records) || size(oldSelf.records) == 0 || (has(self.records) &&
                        (self.records == oldSelf.records || (size(oldSelf.records) <= 900 && size(oldSelf.records) *
                        size(self.records) <= 810000 ?
                        [0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29].all(a,
                        [0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29].all(b, a * 30
                        + b >= size(oldSelf.records) || oldSelf.records[a * 30 + b] in self.records)) :
                        size(self.records) >= size(oldSelf.records))))"
                      message: "a hold is never narrowed: keep each of its records as it was written, or create another hold and release this
                        one"
                    - rule: "(has(self.all) && self.all) || !has(oldSelf.people) || (has(self.people) ? size(self.people) : 0) >=
                        size(oldSelf.people)"
                      message: "a hold is never narrowed: keep each of its people, or create another hold and release this one"
                  properties:
                    all:
                      type: boolean
                      description: Holds every record in the namespace.
                    accounts:
                      description: Holds what these accounts sent or received.
                      maxItems: 10000
                      type: array
                      items:
                        x-kubernetes-int-or-string: true
                        maxLength: 256
                        pattern: "[^\\s\\v\\p{Z}\\x{FEFF}]"
                        minimum: -9007199254740991
                        maximum: 9007199254740991
                    people:
                      description: 'Holds these people of the DataMap, each as { customer: "2" } or { email: anna@example.com }.'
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
                    conversations:
                      description: Holds everything in these conversations.
                      maxItems: 10000
                      type: array
                      items:
                        x-kubernetes-int-or-string: true
                        maxLength: 256
                        pattern: "[^\\s\\v\\p{Z}\\x{FEFF}]"
                        minimum: -9007199254740991
                        maximum: 9007199254740991
                    records:
                      description: Message ids, external ids, or values of a table's subjects.records.
                      maxItems: 10000
                      type: array
                      items:
                        x-kubernetes-int-or-string: true
                        maxLength: 256
                        pattern: "[^\\s\\v\\p{Z}\\x{FEFF}]"
                        minimum: -9007199254740991
                        maximum: 9007199254740991
                window:
                  type: object
                  description: Limits the hold in time. Tables ignore it. It can be widened and never narrowed.
                  x-kubernetes-validations:
                    - rule: "!has(self.from) || !has(self.until) || timestamp(size(self.from) == 10 ? self.from + 'T00:00:00+14:00' :
                        self.from.upperAscii()) <= timestamp(size(self.until) == 10 ? self.until + 'T23:59:59.999-12:00'
                        : self.until.upperAscii())"
                      message: from must not be after until
                  properties:
                    from:
                      description: Holds only records sent or registered at or after this time, or on or after this date.
                      pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}([Tt][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?([Zz]|[+-][0-9]{2}:[0-9]{2}))?$
                      x-kubernetes-validations:
                        - rule: "!self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}([Tt][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?([Zz]|[+-][0-9]{2}:[0-9]{2}\
                            ))?$') || timestamp(size(self) == 10 ? self + 'T00:00:00+14:00' : self.upperAscii()) >
                            timestamp('0001-01-02T00:00:00Z')"
                          message: must be a real date
                      type: string
                      maxLength: 64
                    until:
                      description: Holds only records sent or registered at or before this time, or on or before this date.
                      pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}([Tt][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?([Zz]|[+-][0-9]{2}:[0-9]{2}))?$
                      x-kubernetes-validations:
                        - rule: "!self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}([Tt][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?([Zz]|[+-][0-9]{2}:[0-9]{2}\
                            ))?$') || timestamp(size(self) == 10 ? self + 'T23:59:59.999-12:00' : self.upperAscii()) >
                            timestamp('0001-01-02T00:00:00Z')"
                          message: must be a real date
                      type: string
                      maxLength: 64
                release:
                  type: object
                  required:
                    - reason
                  description: Ends the hold for good. What it alone preserved past its deadline is then destroyed.
                  properties:
                    reason:
                      type: string
                      minLength: 1
                      maxLength: 2048
                      pattern: "[^\\s\\v\\p{Z}\\x{FEFF}]"
                      description: Why the hold ends.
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
                  description: "Active: every store enforces this generation. Complete: it reaches every table. Protected: the
                    application's own writes are copied. Ready: it is Active, or released. Stalled: it is not Ready, and
                    needs a person."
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
                  description: From when this generation's subjects are held.
                  format: date-time
                releasedAt:
                  type: string
                  description: When the hold ended.
                  format: date-time
                preserved:
                  type: integer
                  minimum: -9007199254740991
                  maximum: 9007199254740991
                  description: Records that the hold covers, whether or not they are past their deadline.
                unmatched:
                  type: array
                  description: Subjects that match no record so far, and may be typos. At most 50.
                  items:
                    type: string
              default:
                observedGeneration: -1
