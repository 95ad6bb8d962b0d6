extends: extends-itself.yaml
