{{- range $name, $worker := include "everturn.userWorkers" . | fromJson }}
{{- $scaling := $worker.autoscaling }}
{{- if and (eq $scaling.kind "keda") (not (include "everturn.isRemoved" (list $ $worker))) }}
{{- $names := list }}
{{- range $scaling.names }}{{ $names = append $names (regexQuoteMeta .) }}{{ end }}
{{- $release := include "everturn.series" $ }}
{{- $series := printf "{%s,project=%q,name=~%q}" $release $worker.project (join "|" $names) }}
{{- /* Running work counts too, or a busy worker would look idle. A name has no series until it has had work. */}}
{{- $query := printf "sum(everturn_unclaimed_work%s) + sum(everturn_leased_work%s) or 0 * sum(everturn_unclaimed_work{%s})" $series $series $release }}
---
{{ include "everturn.scaledObject" (list $ (printf "user-%s" $name) $scaling $query $scaling.workPerReplica) }}
{{- end }}
{{- end }}
