tasks:
  - id: "7ed06406"
    text: Add a title
    done-when: It has one
    priority: medium
    status: open
    template: pair
