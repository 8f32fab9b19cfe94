#!/bin/bash
# Starts the learner, the replay, the actors and the evaluator in the panes of a tmux session.
# Usage: [APEX_REDIS=URL] [APEX_RUN=NAME] [ACTORS=N] [ALLOW_IMPORT=MODULE] scripts/tmux.sh CONFIG [LEARNER OPTIONS...]
set -euo pipefail
[ $# -ge 1 ] || { sed -n '3s/^# //p' "$0" >&2; exit 2; }
bin=$(dirname "$(dirname "$(readlink -f "$0")")")/bin
session=apex-$$

for word; do
    [[ $word =~ ^--(redis|run|key-file)(=|$) ]] || continue
    echo "error: every role needs ${word%%=*}; give it as its APEX_ variable" >&2
    exit 2
done

pane() {
    # A tmux server that is already running has an environment of its own. Ours goes through a
    # private file, since a command line would show Redis's password to every user.
    local file
    file=$(mktemp)
    echo 'unset ${!APEX_@}' >"$file"
    local name allowed=${APEX_ALLOW_VARIABLES-}
    for name in PATH PYTHONPATH ${!APEX_@} ${allowed//,/ }; do
        if [ -v "$name" ]; then printf 'export %s=%q\n' "$name" "${!name}"; else echo "unset $name"; fi
    done >>"$file"
    # Quoted once for bash, and with a last word that keeps tmux from reading a ';' as its own.
    tmux split-window -t "$session" bash -c "$(printf '. %q; rm %q;' "$file" "$file") exec $(printf '%q ' "$@")#"
    tmux select-layout -t "$session" tiled
}

first=$(unset ${!APEX_@}; tmux new-session -d -s "$session" -x 200 -y 50 -P -F '#{pane_id}' cat)
tmux set-option -w -t "$session" remain-on-exit on
pane "$bin/learner" "$@"
pane "$bin/replay"
pane "$bin/actor" --processes "${ACTORS:-1}" ${ALLOW_IMPORT:+--allow-import "$ALLOW_IMPORT"}
pane "$bin/evaluator" ${ALLOW_IMPORT:+--allow-import "$ALLOW_IMPORT"}
tmux kill-pane -t "$first" \; select-layout -t "$session" tiled

if [ -t 0 ] && [ -z "${TMUX-}" ]; then exec tmux attach -t "$session"; fi
echo "started the tmux session $session"
