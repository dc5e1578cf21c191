# Gives a job's GPUs to the shell of qlogin, or of qrsh with no command, which Grid Engine starts
# without the job's environment. Outside a job that gpulatch's prolog has seen, it changes nothing.
if ( -x /usr/bin/gpulatch ) then
    eval "`/bin/sh -c 'exec /usr/bin/gpulatch env --shell csh 2>/dev/null'`"
endif
