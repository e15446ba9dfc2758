#!/bin/sh
# Ends process trees: TERM, then KILL for what is left after GRACE seconds.
#
#   end MARKER GRACE GROUP      ends one command now
#   guard MARKER GRACE FOLDER   ends all of a server's commands when its input closes without a
#                               line; its output is the open file that lists their groups
#
# A tree is its process group, whatever has MARKER in its environment, and their children.
# Without /proc, it is just the group.

marker=$2
grace=$3
members=

# Turns words into alternatives for grep. With no words, they match no number.
alternatives() {
    printf x
    for word; do printf '|%s' "$word"; done
}

# Sets `members` to the trees' live processes. Known ones stay known when their parent dies.
find_members() {
    [ -e /proc/self/stat ] || return 0
    # shellcheck disable=SC2086
    known=$(alternatives $members)
    members=$({
        grep -lsF -e "$marker" /proc/[0-9]*/environ
        grep -lsE -e "^($known) .*\) [^Z] " -e "\) [^Z] ($known) " -e "$in_groups" /proc/[0-9]*/stat
    } | cut -d/ -f3 | sort -u)
}

is_alive() {
    find_members
    if [ -e /proc/self/stat ]; then
        [ -n "$members" ]
    else
        for group in $groups; do kill -s 0 -- "-$group" && return; done
        false
    fi
}

# Each process gets the signal once: many take a second TERM as an order to hurry.
send() {
    for member in $members; do
        grep -qsE "$in_groups" "/proc/$member/stat" || kill -s "$1" "$member"
    done
    for group in $groups; do kill -s "$1" -- "-$group"; done
}

end_trees() {
    # shellcheck disable=SC2086
    in_groups="\) [^Z] [0-9]+ ($(alternatives $groups)) "
    # Each round finds one more generation of those that have neither group nor marker.
    for _ in 1 2 3 4 5 6 7 8; do
        before=$members
        find_members
        [ "$members" != "$before" ] || break
    done
    send TERM
    send CONT
    sleep "$grace" &
    timer=$!
    while is_alive && kill -s 0 "$timer"; do sleep 0.05; done
    kill -s KILL "$timer"
    # Bounded, since a process of another user or one stuck in the kernel cannot be ended.
    rounds=0
    while send KILL; is_alive && [ $((rounds += 1)) -le 100 ]; do sleep 0.05; done
}

trap '' HUP INT TERM
if [ "$1" = guard ]; then
    read -r _ && exit
    exec 3<&1 >/dev/null
    groups=$(cat <&3)
    end_trees
    rm -rf -- "$4"
else
    groups=$4
    end_trees
fi
exit 0
