#!/bin/sh
# Writes head office's report. The departments' outputs arrive as lists, in the order of dtpnum.
set -eu
year=${ROWCALL_PARAM_year:?} profits=${ROWCALL_PARAM_profit:?}
report=reports/$year/head-office.txt

{
    printf 'Head office, annual report %s\n\n' "$year"
    printf '%-16s %10s\n' \
        Revenue "${ROWCALL_PARAM_total_revenue:?}" \
        Cost "${ROWCALL_PARAM_total_cost:?}" \
        Profit "${ROWCALL_PARAM_total_profit:?}" \
        'Deals won' "${ROWCALL_PARAM_total_deals:?}"
    printf '\nProfit by department\n'
    IFS=';'
    for department in ${ROWCALL_PARAM_dtpnum:?}; do
        printf '%-16s %10s\n' "$department" "${profits%%;*}"
        profits=${profits#*;}
    done
} >"$report"
echo "head_office_report=$PWD/$report" >>"$ROWCALL_OUTPUT"
