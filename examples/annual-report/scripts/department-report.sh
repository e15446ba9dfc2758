#!/bin/sh
# Writes one department's report from the outputs of the steps before it.
set -eu
department=${ROWCALL_PARAM_dtpnum:?} year=${ROWCALL_PARAM_year:?}
report=reports/$year/department-$department.txt

mkdir -p "reports/$year"
{
    printf 'Department %s, annual report %s\n\n' "$department" "$year"
    printf '%-10s %10s\n' \
        Revenue "${ROWCALL_PARAM_revenue:?}" \
        Cost "${ROWCALL_PARAM_cost:?}" \
        Profit "${ROWCALL_PARAM_profit:?}" \
        'Deals won' "${ROWCALL_PARAM_deals:?}"
} >"$report"
echo "wrote $report"
