format: jb-book
root: index
parts:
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
  - caption: Manual
    chapters:
      - file: tutorial
{% for page in manual_pages %}
      - file: {{ page | tojson }}
{% if loop.first %}
        title: Overview
{% endif %}
{% endfor %}
      - file: api
