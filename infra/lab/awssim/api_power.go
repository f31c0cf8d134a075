package awssim

import "strconv"

// onInstance finds the instance that a parameter names.
func onInstance(parameter string, do func(*Sim, *instance, query) (string, *refusal)) operation {
	return func(s *Sim, q query) (string, *refusal) {
		switch i := s.instances[q.Get(parameter)]; {
		case q.Has("InstanceId.2"):
			return "", refuse("InvalidParameterValue", "The simulator takes one instance in a call")
		case i == nil || i.vanished:
			return "", refuse("InvalidInstanceID.NotFound", "The instance ID '%s' does not exist", q.Get(parameter))
		default:
			return do(s, i, q)
		}
	}
}

func (*Sim) describeProtection(i *instance, q query) (string, *refusal) {
	attribute := q.Get("Attribute")
	on, known := map[string]bool{"disableApiStop": i.protected, "disableApiTermination": false}[attribute]
	if !known {
		return "", refuse("InvalidParameterValue", "The simulator has no attribute '%s'", attribute)
	}
	return text("instanceId", i.ID) + element(attribute, text("value", strconv.FormatBool(on))), nil
}

func (s *Sim) callStop(i *instance, _ query) (string, *refusal) {
	switch state := i.state.last(); {
	case i.protected:
		return "", notPermitted(i, "stopped")
	case state == pending || i.ended():
		return "", refuse("IncorrectInstanceState", "The instance '%s' is %s, and cannot be stopped", i.ID, state)
	case state == running:
		s.setState(i, stopping)
		s.after(shutdownTime, func() {
			if i.state.last() == stopping {
				s.setState(i, stopped)
			}
		})
	}
	return "", nil
}

// callTerminate runs no hook, since the call is EC2's and not the group's.
func (s *Sim) callTerminate(i *instance, _ query) (string, *refusal) {
	if i.protected {
		return "", notPermitted(i, "terminated")
	}
	s.dropActions(i)
	s.shutDown(i)
	return "", nil
}

func notPermitted(i *instance, change string) *refusal {
	return refuse("OperationNotPermitted", "The instance '%s' has disableApiStop, and may not be %s", i.ID, change)
}
