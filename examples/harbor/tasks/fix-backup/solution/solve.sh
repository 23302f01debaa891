#!/bin/bash
cat > /usr/local/bin/backup <<'SCRIPT'
#!/bin/bash
mkdir -p "$2"
cp "$1"/*.txt "$2"
SCRIPT
