format: jb-book
root: index
parts:
  - caption: Using art_ext
    chapters:
      - file: tutorial
      - file: {{ manual_pages[0] | tojson }}
        title: Manual
        sections:
{% for page in manual_pages[1:] %}
          - file: {{ page | tojson }}
{% endfor %}
      - file: api
        sections:
{% for page in api %}
          - file: {{ page.file }}
{% endfor %}
  - caption: Report
    chapters:
      - file: theory
      - file: contrast
      - file: galleries
      - file: accuracy
      - file: strength
      - file: distortion
      - file: visibility
      - file: tradeoff
      - file: training
      - file: deviations
      - file: rebuilding
      - file: citing
      - file: columns
