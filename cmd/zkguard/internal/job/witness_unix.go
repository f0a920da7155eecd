//go:build linux || darwin

package job

import (
	"os/exec"
	"strconv"
	"syscall"
)

// startWitness puts an idle process in the job. sawSignal ends it and reports
// whether it had been sent a signal.
//
// The command gets a signal for the whole job, such as Ctrl-C, by itself, and many
// programs take a second one as an order to skip their clean-up. Go does not say
// whom a signal was meant for, but a bystander gets it only if the job did.
// Without /bin/sh there is no witness, and every signal is forwarded.
func startWitness() (sawSignal func() bool) {
	cmd := exec.Command("/bin/sh", "-c", `trap 'exit 1' "$@"; echo; read _; exit 0`, "sh")
	for _, s := range forwarded {
		cmd.Args = append(cmd.Args, strconv.Itoa(int(s)))
	}
	cmd.Env = []string{}
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if inErr != nil || outErr != nil || cmd.Start() != nil {
		return func() bool { return false }
	}
	_, _ = stdout.Read(make([]byte, 1)) // Wait for the trap: bash drops signals while it starts.
	return func() bool {
		_ = cmd.Process.Signal(syscall.SIGCONT) // It may have been stopped with the job.
		_ = stdin.Close()
		return cmd.Wait() != nil
	}
}
