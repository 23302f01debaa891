#!/bin/bash
awk '$2 == "ERROR" { n[$3]++ } END { for (name in n) print name, n[name] }' service.log |
    sort > errors.txt
