package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
)

// stage starts and ends the processes. After an error it only ends them.
type stage struct{ err error }

// process is a role being played. A holder works until its input is closed.
type process struct {
	role  string
	cmd   *exec.Cmd
	input io.Closer
}

// say prints a line, and reports whether all is well.
func (s *stage) say(line string) bool {
	if s.err == nil {
		fmt.Println(line)
	}
	return s.err == nil
}

// start returns once the role holds its lock or is about to wait for it, and prints the link to its trace.
func (s *stage) start(name string) *process {
	if s.err != nil {
		return nil
	}
	p := &process{role: name, cmd: exec.Command(os.Args[0], append([]string{"-role", name}, os.Args[1:]...)...)}
	p.cmd.Stderr = os.Stderr
	var output io.Reader
	if p.input, s.err = p.cmd.StdinPipe(); s.err != nil {
		return nil
	}
	if output, s.err = p.cmd.StdoutPipe(); s.err != nil {
		return nil
	}
	if s.err = p.cmd.Start(); s.err != nil {
		return nil
	}
	traceID := bufio.NewScanner(output)
	if !traceID.Scan() {
		s.finish(p)
		return nil
	}
	r := roles[name]
	fmt.Printf("  %-10s  %-14s  %s/trace/%s\n", r.service, r.operation, strings.TrimSuffix(*ui, "/"), traceID.Text())
	return p
}

// finish lets each process end, in order.
func (s *stage) finish(processes ...*process) {
	for _, p := range processes {
		if p == nil {
			continue
		}
		p.input.Close()
		if err := p.cmd.Wait(); err != nil {
			s.err = cmp.Or(s.err, fmt.Errorf("the %s failed: %w", p.role, err))
		}
	}
}
