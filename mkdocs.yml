site_name: claude_orchestrator
# The project has no public address, so the site must also work from a folder, with no network.
use_directory_urls: false
hooks: [tools/example_pages.py]
watch: [claude_orchestrator, examples]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections, navigation.tabs]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /examples/

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The same anchors as on GitHub.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [tools/reference_extension.py]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Recipes: recipes.md
  - Topics:
      - One task:
          - runs.md
          - changes.md
          - worktrees.md
          - python-in-the-loop.md
          - conversations.md
          - asyncio.md
      - Many tasks:
          - batches.md
          - merging.md
          - pull-requests.md
      - What Claude may do:
          - safety.md
          - settings.md
          - roles.md
      - Other kinds of job:
          - sessions.md
          - tmux.md
          - rules.md
          - cloud.md
          - shell.md
      - Without Python:
          - commands.md
          - batch-files.md
          - mcp.md
      - Testing and tracing:
          - testing.md
          - tracing.md
      - Coming from elsewhere:
          - official-sdk.md
          - moving/claude-code-mcp-server.md
          - moving/codex-claude-subagent.md
          - moving/mcp-bash-server.md
          - moving/self-claude-mcp.md
  - Reference:
      - API:
          - reference/index.md
          - reference/runs.md
          - reference/options.md
          - reference/conversations.md
          - reference/batches.md
          - reference/pull-requests.md
          - reference/control.md
          - reference/jobs.md
          - reference/events.md
          - reference/sessions.md
          - reference/cloud.md
          - reference/shell.md
          - reference/errors.md
          - reference/testing.md
      - errors.md
      - limits.md
      - store.md
      - benchmarks.md
  - Maintainers:
      - architecture.md
      - contributing.md
