site_name: typedgrad
theme: readthedocs
strict: true
validation:
  omitted_files: warn
  anchors: warn

nav:
  - index.md
  - types.md
  - checking.md
  - plain-code.md
  - axes.md
  - dry-run.md
  - script-check.md
  - testing.md
  - editors.md
  - arrays.md
  - layers.md
  - optimizers.md
  - checkpoints.md
  - export.md
  - training.md
  - fine-tuning.md
  - data.md
  - functions.md
  - numerics.md
  - hooks.md
  - devices.md
  - platforms.md
  - jit.md
  - speed.md
  - porting.md
  - examples.md
  - architecture.md
  - reference.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            show_root_heading: true
            show_source: false
            show_signature_annotations: true
            merge_init_into_class: true
