// What can be done to a sandbox in each state, and what that costs.
import { when } from './format.js'

export const bootFromDisk = 'Boot from disk'

/** The actions that make sense in each state, the likeliest first. */
const verbsByState = new Map([
  ['running', ['Pause', 'Suspend', 'Stop', 'Kill', 'Fork']],
  ['paused', ['Resume', 'Suspend', 'Stop', 'Kill', 'Fork']],
  ['suspended', ['Wake', bootFromDisk, 'Stop', 'Fork']],
  ['stopped', ['Start', 'Fork']],
  ['failed', ['Start', 'Restore']],
])

const fixedCosts = new Map([
  ['Stop', 'Its processes and memory are lost. Its disk is kept.'],
  ['Kill', 'Its processes and memory are lost, and so is what it has not yet written to its disk. Stop waits for that.'],
  ['Delete', 'Its memory and disk are lost for good. Its checkpoints stay.'],
])

/** @param {Sandbox} sandbox */
export function verbsFor(sandbox) {
  const nothingToRun = sandbox.state === 'failed' && !sandbox.saved_at
  return [...nothingToRun ? [] : verbsByState.get(sandbox.state) ?? [], 'Delete']
}

/**
 * Returns the route's suffix and the body of any verb but Delete.
 * @param {string} verb
 * @returns {[string, object | undefined]}
 */
export const requestFor = (verb) => (verb === bootFromDisk ? [':start', { discard_memory: true }] : [`:${verb.toLowerCase()}`, undefined])

/**
 * Says what an action will do, if the user should be asked first.
 * @param {Sandbox} sandbox
 * @param {string} verb
 */
export function warningFor(sandbox, verb) {
  const fixed = fixedCosts.get(verb)
  if (fixed) return fixed
  const runsIt = ['Start', 'Restore', bootFromDisk].includes(verb)
  if (runsIt && sandbox.state === 'failed' && sandbox.saved_at) return recoveryWarning(sandbox, when(sandbox.saved_at), verb)
  return verb === bootFromDisk ? 'It boots from its disk, and its saved processes and memory are lost. Wake keeps them.' : undefined
}

/**
 * @param {Sandbox} sandbox A failed one.
 * @param {string} savedAt
 * @param {string} verb
 */
function recoveryWarning({ saved_at, disk_saved_at, saved_with_memory, unsaved_work_lost }, savedAt, verb) {
  const newerDisk = disk_saved_at && disk_saved_at !== saved_at ? when(disk_saved_at) : ''
  const after = unsaved_work_lost ? ' All that it did after that is lost.' : ''
  if (saved_with_memory) {
    return verb === 'Restore'
      ? `It continues from the memory and disk that were saved on ${savedAt}.${after}${newerDisk && ` Start boots its newer disk, of ${newerDisk}.`}`
      : `It boots from the disk that was saved on ${newerDisk || savedAt}.${after} Its saved processes and memory are lost; Restore keeps them.`
  }
  const disk = unsaved_work_lost ? `the disk that was saved on ${savedAt}` : 'its disk as it was when it failed'
  if (verb === 'Restore') return `No memory is saved, so it boots from ${disk}, as Start does.${after} To return to a snapshot, roll back to it.`
  return unsaved_work_lost ? `It boots from ${disk}.${after}` : undefined
}

/**
 * Says what is left of a failed sandbox.
 * @param {Sandbox} sandbox
 */
export function whatIsLeft({ saved_at, disk_saved_at, unsaved_work_lost }) {
  if (!saved_at) return 'None of its state was saved.'
  return unsaved_work_lost ? `It was last saved on ${when(disk_saved_at ?? saved_at)}, and what it did after that is not saved.` : 'Its disk is saved.'
}
