"""The Jinja template of a recommendation, which extends that of runs."""

RECOMMENDATION_TEMPLATE = """\
{% extends base_template %}
{% block style %}
  .lead { font-size: 1.05rem }
  .columns { display: grid; gap: 0 3rem; align-items: start;
             grid-template-columns: repeat(auto-fit, minmax(min(100%, 26rem), 1fr)) }
  .columns > * { min-width: 0 }
  .columns h2 { margin-top: 1.4rem }
  dl { display: grid; grid-template-columns: fit-content(9.5rem) 1fr; gap: .5rem 1rem; margin: 0 }
  dt { font-weight: 600; overflow-wrap: normal }
  dd { margin: 0 }
  section ul { margin: 0 }
  section li + li { margin-top: .3rem }
  #savings td { vertical-align: top }
  #savings td:first-child, #savings small { white-space: normal; overflow-wrap: normal }
  #savings tr > :last-child { padding-right: 0 }
  #savings td:nth-child(2) { font-weight: 600 }
  #savings small { display: block; color: #555 }
  pre { white-space: pre-wrap; font-size: .85rem; background: #f4f4f4; padding: .6rem .8rem;
        margin: .5rem 0 }
  pre span { display: inline-block }
  @media (max-width: 40rem) {
    #savings td, #savings th { padding-left: 0 }
    dl { display: block }
    dd { margin-bottom: .5rem }
  }
{% endblock %}

{% block content %}
{% macro render_definitions(definitions) %}
<dl>
{% for term, text in definitions.items() %}<dt>{{ term }}</dt><dd>{{ text }}</dd>{% endfor %}
</dl>
{% endmacro %}
<p class="note">wattflower recommendation</p>
<h1>{{ conclusion[0] }}</h1>
<p class="lead">{{ conclusion[1:] | join(" ") }}</p>
{% if rejections and not savings %}{{ render_caveats(rejections) }}{% endif %}

<div class="columns">
{% if savings %}
<section><h2>Saving</h2>
<table id="savings">
<thead>
<tr><th></th>{% for heading in savings.Energy %}<th>{{ heading }}</th>{% endfor %}</tr>
</thead>
<tbody>
{% for metric, cells in savings.items() %}
<tr><td>{{ metric }}</td>
{% for cell in cells.values() %}
<td>{{ cell.value }}<small>{{ cell.change | replace("at least", "≥") }}</small></td>
{% endfor %}
</tr>
{% endfor %}
</tbody></table>
<p class="note">Modelled costs of reaching the target, and what this choice saves against each
baseline. {{ saving_notes | join(" ") }}</p>
</section>
{% endif %}
{% if choices %}
<section id="choices"><h2>By requirement</h2>{{ render_definitions(choices) }}</section>
{% endif %}
{% if conditions %}
<section id="conditions"><h2>When it would be wrong</h2>
<ul>{% for condition in conditions %}<li>{{ condition }}</li>{% endfor %}</ul></section>
{% endif %}
<section id="facts"><h2>Basis</h2>{{ render_definitions(facts) }}</section>
</div>

<h2>Commands</h2>
{% for label, command in commands.items() %}
<p class="note">{{ label }}:</p>
<pre class="command">
{% for word in command.split(" ") %}
<span>{{ word }}</span>{{ "" if loop.last else " " }}{% endfor %}
</pre>
{% endfor %}

<h2>Candidates</h2>
{{ render_table(tables.candidates) }}
<p class="note">{{ glossary }}</p>
{{ render_caveats((rejections if savings else []) + caveats) }}
{{ render_section("Confirmation runs", ["tradeoff", "curves", "energy"]) }}
{{ render_section("Other scenarios", [], [tables.scenarios]) }}
{% set tuning_figure = render_figures(["tuning"]) %}
{% if tuning_figure or tables.settings.rows %}
<h2>Tuning</h2>
<div class="columns">{{ tuning_figure }}<div>{{ render_table(tables.settings) }}</div></div>
{% endif %}

<h2>All settings</h2>
{% for name, lines in configs.items() %}
<details><summary>{{ name }}</summary><pre>
{% for line in lines %}{{ line }}
{% endfor %}
</pre></details>
{% endfor %}
{% endblock %}
"""
